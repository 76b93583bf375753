"""`train` and `search`: from a config to a run folder with the best model in it."""

from collections.abc import Mapping
from typing import Any

from rlcap.api.runs import open_run, resolve_settings, write_best_config
from rlcap.config.files import ConfigLike, load_config, read_settings
from rlcap.generators.saved import SavedModel
from rlcap.report.ranking import search_result
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import CACHE, RUN
from rlcap.storage.runs import RESULT, is_finished, trial_folder
from rlcap.training.context import RunContext
from rlcap.tuning.space import plan_trials

_TEMPORARY_CACHE = "cache"


def train(
    config: ConfigLike = None,
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    dashboard: bool = False,
) -> dict[str, Any]:
    """Trains one schedule, or resumes it. Returns the content of `result.json`."""
    run, identity = Folder.at(out), {"command": "train", "trials": [{}]}
    settings, origin = resolve_settings(run, config, overrides or {}, data)
    with open_run(run, settings, identity, origin, dashboard=dashboard) as (context, plan):
        if plan:
            from rlcap.distributed.single_run import run_single  # RLlib takes seconds to import

            write_best_config(run, context.config)
            run_single(context, plan, run)
    return run.read_json(RESULT)


def search(
    config: ConfigLike = None,
    *,
    out: PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    dashboard: bool = False,
) -> dict[str, Any]:
    """Searches a config's space, or resumes. Returns the best trial's result, and `trials`.

    With no config, it searches the recipe that fits `data`. With no data either, it runs `quick`.
    """
    run = Folder.at(out)
    if config is None:
        began_with = run.read_manifest(RUN).get("named") if run.has(RUN.manifest) else None
        has_data = data or {"data.path", "data.source"} & read_settings(None, overrides).keys()
        config = began_with or (None if has_data else "quick")
    settings, origin = resolve_settings(run, config, overrides or {}, data)
    trials = plan_trials(settings, overrides or {})
    described = trials.choices or f"{trials.total} by Optuna from {trials.space}"
    with open_run(
        run,
        settings,
        {"command": "tune", "trials": described},
        origin,
        trials=trials,
        address=address,
        dashboard=dashboard,
    ) as (context, plan):
        if plan:
            from rlcap.tuning.trials import run_trials  # RLlib takes seconds to import

            cache, temporary = settings.cache, run / _TEMPORARY_CACHE
            if not settings.search.share_stages:
                cache = None
            elif not cache:
                temporary.share(CACHE)
                cache = temporary.address
            shared = context.with_config(load_config(context.config, {"cache": cache}))
            _export_winner(run, context, *run_trials(shared, trials, plan, run))
            if is_finished(run) and not settings.cache and temporary.has(CACHE.manifest):
                run.remove(_TEMPORARY_CACHE)
    return run.read_json(RESULT)


def _export_winner(
    run: Folder, context: RunContext, trials: list[dict[str, Any]], metric: str, out_of_time: bool
) -> None:
    result = search_result(run, trials, context.data.scorer, metric)
    winner = trial_folder(run, number := result["trial"])
    SavedModel.load(winner / "model").save(run / "model")
    write_best_config(run, load_config(context.config, trials[number - 1]["settings"]))
    run.write_json(RESULT, result | {"out_of_time": out_of_time})
