"""`train` and `search`: from a config to a run folder with the best model in it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from rlcap.config import Config
from rlcap.config_files import ConfigLike, dump_config, load_config, settings_of
from rlcap.console import say
from rlcap.data.store import TABLE
from rlcap.errors import UserError
from rlcap.models.saved import SavedModel
from rlcap.preparation import prepare
from rlcap.report.page import write_report
from rlcap.runs import BEST_CONFIG, REPORT, RESULT, RUN, check_same, is_finished, trial_folder
from rlcap.search_space import choose_trials
from rlcap.storage import Folder, PathLike
from rlcap.training.job import Job
from rlcap.training.resources import Plan, cluster_nodes, plan_resources
from rlcap.training.startup import ray_session


def train(
    config: ConfigLike = None,
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains one schedule, or resumes it. Returns what `result.json` holds."""
    settings, run = _with_data(load_config(config, overrides), data), Folder.at(out)
    with _open_run(run, "train", settings, [{}], None) as (settings, plan):
        if plan:
            from rlcap.training.single import run_single  # RLlib takes seconds to import

            _write_best_config(run, settings)
            run_single(settings, plan, run)
    return run.read_json(RESULT)


def search(
    config: ConfigLike = "quick",
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Searches a config's space, or resumes. Returns the best trial's result, and `trials`."""
    settings, run = _with_data(load_config(config, overrides), data), Folder.at(out)
    choices = choose_trials(settings, overrides or {})
    with _open_run(run, "tune", settings, choices, address) as (settings, plan):
        if plan:
            from rlcap.training.trials import run_trials

            configs = [load_config(settings, choice) for choice in choices]
            trials = run_trials(configs, choices, plan, run)
            done = (trial for trial in trials if trial["status"] == "done")
            number = max(done, key=lambda trial: trial["score"])["trial"]
            winner = trial_folder(run, number)
            SavedModel.load(winner / "model").save(run / "model")
            _write_best_config(run, configs[number - 1])
            run.write_json(RESULT, {**winner.read_json(RESULT), "trial": number, "trials": trials})
    return run.read_json(RESULT)


def _with_data(config: Config, data: PathLike | None) -> Config:
    """The config with absolute paths, as its actors need. A wrong dataset is refused here."""
    places = {"data.path": data or config.data.path, "start_from": config.start_from}
    config = load_config(config, {key: str(Folder.at(p)) for key, p in places.items() if p})
    if config.data.path:
        Job(config)
    elif not config.data.source:
        raise UserError("The config names no data. Give --data, a folder from `rlcap prepare`.")
    return config


@contextmanager
def _open_run(
    run: Folder, command: str, config: Config, choices: list[dict[str, Any]], address: str | None
) -> Iterator[tuple[Config, Plan | None]]:
    """Yields the config with its dataset ready and, if work is left, a plan on a running Ray."""
    # A dataset may move, and a run may resume on other hardware.
    free = ("data." if config.data.path else "data.path", "resources.", "search.")
    identity: dict[str, Any] = {"command": command, "trials": choices}
    identity |= {k: value for k, value in settings_of(config).items() if not k.startswith(free)}
    with run.claim(RUN) as manifest, ExitStack() as stack:
        check_same(run, manifest, identity)
        plan = None
        if not is_finished(run):
            stack.enter_context(ray_session(address))
            plan = plan_resources(config.resources, cluster_nodes(), len(choices))
        if not config.data.path:
            config = _with_own_data(config, run, started="dataset" in manifest)
        job = Job(config)
        identity["dataset"] = job.dataset.fingerprint
        check_same(run, manifest, identity)
        if plan:
            say("\n".join(job.notices()))
            run.write_manifest(RUN, identity)
        yield config, plan
        if plan or not run.has(REPORT):
            write_report(run.path)


def _with_own_data(config: Config, run: Folder, started: bool) -> Config:
    own, folder = config.data, run / "data"
    if started and folder.has(TABLE):
        say(f"Using {own.source} as it was when this run began, from {folder}.")
    else:
        prepare(str(own.source), folder.path, encoder=own.encoder, subset=own.subset)
    return load_config(config, {"data.path": folder.path})


def _write_best_config(run: Folder, best: Config) -> None:
    resolved = load_config(best, {"search.space": {}, "search.trials": None})
    run.write(BEST_CONFIG, dump_config(resolved).encode())
