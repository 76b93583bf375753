"""`train` and `search`: from a config to a run folder with the best model in it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from rlcap.api.preparation import prepare
from rlcap.config.files import ConfigLike, dump_config, load_config, origin_of, settings_of
from rlcap.config.settings import Config
from rlcap.data.store import TABLE
from rlcap.distributed.preflight import check_nodes
from rlcap.distributed.resources import ResourcePlan, cluster_nodes, plan_resources
from rlcap.distributed.startup import ray_session
from rlcap.generators.saved import SavedModel
from rlcap.report.dashboard import tensorboard
from rlcap.report.page import write_report
from rlcap.report.ranking import rank_trials
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.runs import (
    BEST_CONFIG,
    REPORT,
    RESULT,
    RUN,
    Origin,
    check_same,
    is_finished,
    settings_to_keep,
    trial_folder,
)
from rlcap.training.context import RunContext
from rlcap.training.stage_cache import CACHE
from rlcap.training.user_reward import find_function
from rlcap.tuning.space import choose_trials, count_trials, read_space

# A dataset may move, and a run may resume on other hardware and with other limits.
_FREE = ("data.path", "cache", "resources.", "search.")
_OWN_CACHE = "cache"


def train(
    config: ConfigLike = None,
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    dashboard: bool = False,
) -> dict[str, Any]:
    """Trains one schedule, or resumes it. Returns what `result.json` holds."""
    run = Folder.at(out)
    settings, origin = _settings(run, config, overrides or {}, data)
    identity = {"command": "train", "trials": [{}]}
    with _open_run(run, settings, identity, origin, 1, None, dashboard) as (settings, plan):
        if plan:
            from rlcap.distributed.single_run import run_single  # RLlib takes seconds to import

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
    dashboard: bool = False,
) -> dict[str, Any]:
    """Searches a config's space, or resumes. Returns the best trial's result, and `trials`."""
    run = Folder.at(out)
    settings, origin = _settings(run, config, overrides or {}, data)
    space, limits = read_space(settings, overrides or {}), settings.search
    count = count_trials(settings, space)
    choices = None if limits.method == "optuna" else choose_trials(settings, space)
    identity = {"command": "tune", "trials": choices or f"{count} by Optuna from {space}"}
    at_once = min(count, limits.concurrent or count)
    with _open_run(run, settings, identity, origin, at_once, address, dashboard) as (
        settings,
        plan,
    ):
        if plan:
            from rlcap.tuning.trials import run_trials

            cache = settings.cache if limits.share_stages else None
            if limits.share_stages and not cache:
                (run / _OWN_CACHE).share(CACHE)
                cache = str(run / _OWN_CACHE)
            shared = load_config(settings, {"cache": cache})
            _export_winner(run, settings, *run_trials(shared, space, choices, plan, run))
            if is_finished(run) and not settings.cache and (run / _OWN_CACHE).has(CACHE.manifest):
                run.remove(_OWN_CACHE)
    return run.read_json(RESULT)


def _settings(
    run: Folder, config: ConfigLike, overrides: Mapping[str, Any], data: PathLike | None
) -> tuple[Config, Origin]:
    """The config that the run goes on with, and who chose its values."""
    settings, origin = load_config(config, overrides), origin_of(config, overrides)
    if run.has(RUN.manifest):
        stored = settings_to_keep(run.read_manifest(RUN), origin)
        if kept := {
            k: stored[k] for k, v in settings_of(settings).items() if stored.get(k, v) != v
        }:
            say(f"Keeping what this run began with: {', '.join(f'{k}={kept[k]}' for k in kept)}.")
            settings = load_config(settings, kept)
    return with_data(settings, data), origin


def with_data(config: Config, data: PathLike | None) -> Config:
    """The config with absolute paths, as its actors need. What they could not use is refused."""
    places = {"data.path": data or config.data.path}
    places |= {"start_from": config.start_from, "cache": config.cache}
    config = load_config(config, {key: str(Folder.at(p)) for key, p in places.items() if p})
    if config.reward.function:
        find_function(config.reward.function)
    if config.data.path:
        RunContext(config)
    elif not config.data.source:
        raise UserError("The config names no data. Give --data, a folder from `rlcap prepare`.")
    return config


@contextmanager
def _open_run(
    run: Folder,
    config: Config,
    identity: dict[str, Any],
    origin: Origin,
    at_once: int,
    address: str | None,
    dashboard: bool,
) -> Iterator[tuple[Config, ResourcePlan | None]]:
    """Yields the config with its dataset ready and, if work is left, a plan on a running Ray."""
    free = (*_FREE, "data.") if config.data.path else _FREE
    identity = identity | {k: v for k, v in settings_of(config).items() if not k.startswith(free)}
    with run.claim(RUN) as manifest, ExitStack() as stack:
        check_same(run, manifest, identity)
        plan = None
        if not is_finished(run):
            if config.cache:
                Folder.at(config.cache).share(CACHE)
            ray_address = stack.enter_context(ray_session(address, dashboard))
            plan = plan_resources(config.resources, cluster_nodes(), at_once)
            check_nodes(run, config, plan)
            if dashboard:
                say(f"TensorBoard: {tensorboard(run.address)}")
                say(f"Ray's dashboard: {ray_address or 'this Ray was started without one'}")
        if not config.data.path:
            config = with_own_data(config, run, "dataset" in manifest, address)
        job = RunContext(config)
        identity["dataset"] = job.dataset.fingerprint
        check_same(run, manifest, identity)
        if plan:
            say("\n".join(job.notices()))
            run.write_manifest(RUN, identity | origin.after(manifest))
        yield config, plan
        if plan or not run.has(REPORT):
            write_report(run.address)


def with_own_data(config: Config, run: Folder, started: bool, address: str | None = None) -> Config:
    """Prepares the config's source inside the run."""
    own, folder = config.data, run / "data"
    if started and folder.has(TABLE):
        say(f"Using {own.source} as it was when this run began, from {folder}.")
    else:
        prepare(
            str(own.source), folder.address, encoder=own.encoder, subset=own.subset, address=address
        )
    return load_config(config, {"data.path": folder.address})


def _export_winner(
    run: Folder, config: Config, trials: list[dict[str, Any]], out_of_time: bool
) -> None:
    ranking = rank_trials(run, trials, RunContext(config).scorer, config.validation.metric)
    winner = trial_folder(run, number := ranking["trial"])
    SavedModel.load(winner / "model").save(run / "model")
    _write_best_config(run, load_config(config, trials[number - 1]["settings"]))
    run.write_json(RESULT, winner.read_json(RESULT) | ranking | {"out_of_time": out_of_time})


def _write_best_config(run: Folder, best: Config) -> None:
    resolved = best.model_copy(update={"search": type(best.search)()})
    run.write(BEST_CONFIG, dump_config(resolved).encode())
