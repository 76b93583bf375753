"""`train` and `search`: from a config to a run folder with the best model in it."""

import math
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from rlcap.config import Config
from rlcap.config_files import ConfigLike, dump_config, load_config, settings_of
from rlcap.console import say
from rlcap.errors import UserError
from rlcap.models.saved import SavedModel
from rlcap.preparation import prepare
from rlcap.report.page import write_report
from rlcap.runs import BEST_CONFIG, RESULT, RUN, TRIALS, check_same, trial_folder
from rlcap.storage import Folder, PathLike
from rlcap.training.job import Job
from rlcap.training.resources import Plan, cluster_nodes, plan_resources
from rlcap.training.startup import ray_session

_MOST_TRIALS = 10_000
_UNSEARCHABLE = ("data.", "resources.", "search.", "start_from", "validation.metric")


def train(
    config: ConfigLike = None,
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains one schedule, or resumes it. Returns what `result.json` holds."""
    settings, run = (
        load_config(load_config(config, overrides), {"search.space": {}}),
        Folder.at(out),
    )
    with _open_run(run, "train", settings, data, [{}], None) as (settings, plan):
        if plan:
            from rlcap.training.single import run_single  # RLlib takes seconds to import

            run_single(settings, plan, run)
        return _conclude(run, settings)


def search(
    config: ConfigLike = "quick",
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Searches a config's space, or resumes. Returns the best trial's result, and `trials`."""
    settings, run = load_config(config, overrides), Folder.at(out)
    choices = choose_trials(settings, overrides or {})
    with _open_run(run, "tune", settings, data, choices, address) as (settings, plan):
        configs = [load_config(settings, choice) for choice in choices]
        if plan:
            from rlcap.training.trials import run_trials

            run_trials(configs, choices, plan, run)
        trials = run.read_json(TRIALS)
        best = max((each for each in trials if each["status"] == "done"), key=lambda t: t["score"])
        winner = trial_folder(run, best["trial"])
        result = {**winner.read_json(RESULT), "trial": best["trial"], "trials": trials}
        if plan:
            SavedModel.load(winner / "model").save(run / "model")
            run.write_json(RESULT, result)
        return _conclude(run, configs[best["trial"] - 1])


def choose_trials(config: Config, overrides: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The searched settings of each trial. A key that the user has overridden is not searched."""
    space = {key: values for key, values in config.search.space.items() if key not in overrides}
    if not space:
        raise UserError(
            "There is nothing to search. List values in the config, as in "
            "`search: {space: {schedule.adversarial_epochs: [2, 4]}}`, or use `rlcap train`."
        )
    for key, values in space.items():
        if not values or key.startswith(_UNSEARCHABLE):
            reason = "cannot differ between trials" if values else "has no values"
            raise UserError(f"In search.space, {key} {reason}. Remove it.")
    combinations = math.prod(map(len, space.values()))
    count = min(config.search.trials or combinations, combinations)
    if count > _MOST_TRIALS or combinations >= 2**63:
        raise UserError(
            f"A search has at most {_MOST_TRIALS:,} trials. Narrow search.space, whose "
            f"combinations number {combinations:,}, or set search.trials."
        )
    choices = []
    for number in sorted(random.Random(config.seed).sample(range(combinations), count)):
        choice = {}
        for key, values in reversed(space.items()):
            number, index = divmod(number, len(values))
            choice[key] = values[index]
        choices.append(dict(reversed(choice.items())))
        load_config(config, choice)
    return choices


@contextmanager
def _open_run(
    run: Folder,
    command: str,
    config: Config,
    data: PathLike | None,
    choices: list[dict[str, Any]],
    address: str | None,
) -> Iterator[tuple[Config, Plan | None]]:
    """Yields the config with its dataset ready and, with Ray running, a plan if work is left."""
    data = data or config.data.path
    if not data and not config.data.source:
        raise UserError("The config names no data. Give --data, a folder from `rlcap prepare`.")
    places = {"data.path": data or str(run / "data"), "start_from": config.start_from}
    config = load_config(config, {key: str(Folder.at(p)) for key, p in places.items() if p})
    if data:
        Job(config)  # a wrong dataset is refused before anything is written
    # A run may move, and resume on other hardware.
    identity = {"command": command, "trials": choices} | {
        key: value
        for key, value in settings_of(config).items()
        if not key.startswith(("data.", "resources.", "search."))
    }
    with run.claim(RUN) as manifest, ExitStack() as stack:
        check_same(run, manifest, identity)
        plan = None
        if not _finished(run):
            stack.enter_context(ray_session(address))
            plan = plan_resources(config.resources, cluster_nodes(), len(choices))
        if not data:
            own = config.data
            prepare(str(own.source), str(own.path), encoder=own.encoder, subset=own.subset)
        job = Job(config)
        identity["dataset"] = job.dataset.fingerprint
        check_same(run, manifest, identity)
        if plan:
            for notice in job.notices():
                say(notice)
            run.write_manifest(RUN, identity)
        yield config, plan


def _finished(run: Folder) -> bool:
    """A search with failed trials is not finished: the same command tries them again."""
    trials = run.read_json(TRIALS) if run.has(TRIALS) else []
    return run.has(RESULT) and all(trial["status"] == "done" for trial in trials)


def _conclude(run: Folder, best: Config) -> dict[str, Any]:
    resolved = load_config(best, {"search.space": {}, "search.trials": None})
    run.write(BEST_CONFIG, dump_config(resolved).encode())
    write_report(run.path)
    return run.read_json(RESULT)
