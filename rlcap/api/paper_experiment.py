"""Korshunova's experiment: from one pre-trained G, more likelihood training against the GAN."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcap.api.training import train, with_data, with_own_data
from rlcap.config.files import ConfigLike, flatten, load_config
from rlcap.metrics.scorer import METRICS
from rlcap.report.page import render
from rlcap.report.pictures import compared_curves
from rlcap.report.wording import experiment_cells
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, Kind, PathLike
from rlcap.storage.runs import HISTORY, RESULT, RUN
from rlcap.training.schedule import Stage

EXPERIMENT = Kind("experiment", version=1)
EPOCHS = (10, 25, 50, 75, 100)

_FIGURES = (*METRICS, "vocabulary", "distinct")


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
    settings, folder = with_data(load_config(config, overrides), data), Folder.at(out)
    if settings.schedule.generator_epochs != 1:
        raise UserError("The arms get equal epochs of G only with schedule.generator_epochs=1.")
    marks, start = sorted(set(epochs)), folder / "start"
    no_rounds = {"schedule.adversarial_epochs": 0, "decoding.method": "beam"}
    onward = {"start_from": str(start / "model"), "schedule.generator_pretrain_epochs": 0}
    runs: dict[str, dict[str, Any]] = {
        "start": no_rounds | {"schedule.epoch_images": None},
        "likelihood": onward | no_rounds | {"schedule.generator_pretrain_epochs": marks[-1]},
        "gan": onward | {"schedule.adversarial_epochs": marks[-1]},
    }
    with folder.claim(EXPERIMENT):
        if not settings.data.path:
            settings = with_own_data(settings, folder, started=start.has(RUN.manifest))
        given = dict(flatten(overrides or {}, "the overrides"))
        for number, (name, changes) in enumerate(runs.items(), 1):
            say(f"Run {number} of {len(runs)}: {name}")
            train(
                config, out=str(folder / name), data=settings.data.path, overrides=given | changes
            )
        arms = {"CNN+RNN": _epochs_of(folder / "likelihood"), "GAN": _epochs_of(folder / "gan")}
        begun = start.read_json(RESULT)
        result = _result(begun, arms, marks)
        folder.write_json(RESULT, result)
        images = settings.schedule.epoch_images
        render(
            folder,
            "experiment.html",
            result=result,
            cells=experiment_cells(result),
            curves=compared_curves(arms, [f"val/{name}" for name in METRICS]),
            protocol=(
                f"Both arms start from one G, the best of pre-training. CNN+RNN goes on by "
                f"likelihood, and GAN by policy gradient. An epoch is {images or 'all'} training "
                f"images. Scores are on {begun['validation_images']:,} validation images, with a "
                f"beam of {settings.validation.beam}."
            ),
        )
    return result


def _epochs_of(arm: Folder) -> list[dict[str, Any]]:
    of_g = (Stage.PRETRAIN_G, Stage.ADVERSARIAL)
    return [record for record in arm.read_json(HISTORY) if record["stage"] in of_g]


def _result(
    begun: dict[str, Any], arms: dict[str, list[dict[str, Any]]], marks: list[int]
) -> dict[str, Any]:
    records = [(0, "pre-trained", begun["model"])]
    records += [(mark, arm, history[mark - 1]) for mark in marks for arm, history in arms.items()]
    return {
        "table": [
            {"epochs": mark, "model": arm, **{name: record[f"val/{name}"] for name in _FIGURES}}
            for mark, arm, record in records
        ],
        "examples": [
            photo | {"captions": {arm: own[-1]["captions"][place] for arm, own in arms.items()}}
            for place, photo in enumerate(begun["examples"])
        ],
    }
