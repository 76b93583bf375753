"""Korshunova's experiment: from one pre-trained G, more likelihood training against the GAN."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcap.api.recipes import load_with_recipe
from rlcap.api.runs import prepare_in_run, with_absolute_paths
from rlcap.api.training import train
from rlcap.config.files import ConfigLike, flatten
from rlcap.metrics.scorer import METRICS
from rlcap.report.page import render
from rlcap.report.pictures import compared_curves
from rlcap.report.wording import experiment_cells
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import EXPERIMENT, RUN
from rlcap.storage.runs import HISTORY, RESULT
from rlcap.training.context import RunContext
from rlcap.training.schedule import Stage

EPOCHS = (10, 25, 50, 75, 100)

_COLUMNS = (*METRICS, "vocabulary", "distinct")


def experiment(
    config: ConfigLike = "paper",
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    epochs: Sequence[int] = EPOCHS,
) -> dict[str, Any]:
    """Runs or resumes both arms. Returns the `table` of their scores after each of `epochs`."""
    if not epochs or min(epochs) < 1:
        raise UserError("Score the arms after 1 or more epochs, as in 10,25,50.")
    settings = with_absolute_paths(load_with_recipe(config, overrides or {}, data, {}), data)
    folder = Folder.at(out)
    if settings.data.path:
        RunContext(settings).checked()
    if settings.schedule.generator_epochs != 1:
        raise UserError("The arms get equal epochs of G only with schedule.generator_epochs=1.")
    scored_epochs, start = sorted(set(epochs)), folder / "start"
    no_rounds = {"schedule.adversarial_epochs": 0, "decoding.method": "beam"}
    continued = {"start_from": str(start / "model"), "schedule.generator_pretrain_epochs": 0}
    runs: dict[str, dict[str, Any]] = {
        "start": no_rounds | {"schedule.epoch_images": None},
        "likelihood": continued
        | no_rounds
        | {"schedule.generator_pretrain_epochs": scored_epochs[-1]},
        "gan": continued | {"schedule.adversarial_epochs": scored_epochs[-1]},
    }
    with folder.claim(EXPERIMENT):
        if not settings.data.path:
            settings = prepare_in_run(settings, folder, started=start.has(RUN.manifest))
        given = dict(flatten(overrides or {}, "the overrides"))
        for number, (name, changes) in enumerate(runs.items(), 1):
            say(f"Run {number} of {len(runs)}: {name}")
            train(
                config, out=str(folder / name), data=settings.data.path, overrides=given | changes
            )
        arms = {
            "CNN+RNN": _generator_epochs(folder / "likelihood"),
            "GAN": _generator_epochs(folder / "gan"),
        }
        pretrained = start.read_json(RESULT)
        result = _result(pretrained, arms, scored_epochs)
        folder.write_json(RESULT, result)
        images = settings.schedule.epoch_images
        render(
            folder,
            "experiment.html",
            result=result,
            cells=experiment_cells(result),
            curves=compared_curves(arms, [f"val/{name}" for name in METRICS]),
            protocol=(
                f"Both arms start from one G, the best of pre-training. CNN+RNN continues by "
                f"likelihood, and GAN by policy gradient. An epoch is {images or 'all'} training "
                f"images. Scores are on {pretrained['validation_images']:,} validation images, "
                f"with a beam of {settings.validation.beam}."
            ),
        )
    return result


def _generator_epochs(arm: Folder) -> list[dict[str, Any]]:
    stages = (Stage.PRETRAIN_G, Stage.ADVERSARIAL)
    return [record for record in arm.read_json(HISTORY) if record["stage"] in stages]


def _result(
    pretrained: dict[str, Any], arms: dict[str, list[dict[str, Any]]], scored_epochs: list[int]
) -> dict[str, Any]:
    records = [(0, "pre-trained", pretrained["model"])]
    records += [
        (epoch, arm, history[epoch - 1]) for epoch in scored_epochs for arm, history in arms.items()
    ]
    return {
        "table": [
            {"epochs": epoch, "model": arm, **{name: record[f"val/{name}"] for name in _COLUMNS}}
            for epoch, arm, record in records
        ],
        "examples": [
            photo
            | {"captions": {arm: history[-1]["captions"][index] for arm, history in arms.items()}}
            for index, photo in enumerate(pretrained["examples"])
        ],
    }
