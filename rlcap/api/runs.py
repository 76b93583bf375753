"""What `train` and `search` share: resolving the settings, and opening the run's folder."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from rlcap.api.preparation import prepare
from rlcap.api.recipes import load_with_recipe
from rlcap.config.files import (
    ConfigLike,
    dump_config,
    load_config,
    origin_of,
    read_run_manifest,
    settings_of,
)
from rlcap.config.settings import Config
from rlcap.data.readers import reading
from rlcap.data.store import TABLE
from rlcap.distributed.address import LOCAL, choose_address, default_cluster
from rlcap.distributed.nodes import usable_nodes
from rlcap.distributed.preflight import check_nodes
from rlcap.distributed.resources import (
    ResourcePlan,
    cluster_nodes,
    first_card_reserved,
    plan_resources,
    trials_at_once,
)
from rlcap.distributed.startup import ray_session
from rlcap.models.encoder_names import BaseModelId, encoder_name, is_vlm
from rlcap.report.dashboard import tensorboard
from rlcap.report.page import write_report
from rlcap.runtime.console import describe_duration, say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import CACHE, RUN
from rlcap.storage.runs import (
    BEST_CONFIG,
    REPORT,
    Origin,
    check_same,
    ended_trials,
    history_of,
    is_finished,
    settings_to_keep,
)
from rlcap.training.context import RunContext
from rlcap.training.forecast import cpu_seconds, trial_memory
from rlcap.training.notices import notices
from rlcap.training.stage_cache import cached_epochs
from rlcap.training.user_reward import find_function
from rlcap.tuning.duration import search_seconds
from rlcap.tuning.space import TrialPlan

# These may differ when a run resumes: the dataset may have moved, and the hardware may be other.
_MAY_CHANGE = ("data.path", "cache", "resources.", "search.")


class OpenRun(NamedTuple):
    context: RunContext
    plan: ResourcePlan | None
    """None if the run is finished already. Otherwise Ray is running."""


def resolve_settings(
    run: Folder, config: ConfigLike, overrides: Mapping[str, Any], data: PathLike | None
) -> tuple[Config, Origin]:
    """The run's config, and where its values come from. A resumed run keeps its old defaults."""
    manifest = read_run_manifest(run) if run.has(RUN.manifest) else {}
    settings = load_with_recipe(config, overrides, data, manifest)
    origin = origin_of(config, overrides)
    if manifest:
        stored, current = settings_to_keep(manifest, origin), settings_of(settings)
        if kept := {key: stored[key] for key, v in current.items() if stored.get(key, v) != v}:
            say(f"Keeping what this run began with: {', '.join(f'{k}={kept[k]}' for k in kept)}.")
            settings = load_config(settings, kept)
    return with_absolute_paths(settings, data), origin


def with_absolute_paths(config: Config, data: PathLike | None) -> Config:
    """The config with `data` as its dataset. Actors need absolute paths."""
    paths = {"data.path": data or config.data.path}
    paths |= {"start_from": config.start_from, "cache": config.cache}
    config = load_config(config, {key: str(Folder.at(p)) for key, p in paths.items() if p})
    if config.reward.function:
        find_function(config.reward.function)
    if not config.data.path and not config.data.source:
        raise UserError("The config names no data. Give --data, a folder from `rlcap prepare`.")
    return config


@contextmanager
def open_run(
    run: Folder,
    config: Config,
    identity: dict[str, Any],
    origin: Origin,
    *,
    trials: TrialPlan | None = None,
    address: str | None = None,
    dashboard: bool = False,
) -> Iterator[OpenRun]:
    """Locks the folder, starts Ray and prepares the data. It writes the report at the end.

    `identity` holds what, besides the settings, must be the same when the run is resumed.
    `trials` are those of a search.
    """
    context = RunContext(config).checked() if config.data.path else None
    ignored = (*_MAY_CHANGE, "data.") if context else _MAY_CHANGE
    identity = identity | {
        k: v for k, v in settings_of(config).items() if not k.startswith(ignored)
    }
    concurrent = min(trials.total, config.search.concurrent or trials.total) if trials else 1
    with run.claim(RUN) as manifest, ExitStack() as stack:
        check_same(run, manifest, identity)
        plan = None
        if not is_finished(run):
            if config.cache:
                Folder.at(config.cache).share(CACHE)
            if trials:
                address = choose_address(address)
            elif default_cluster():  # its first learner runs in this process
                say("`train` uses only this machine. `tune` uses the cluster.")
            ray_dashboard = stack.enter_context(ray_session(address, dashboard))
            encoder = encoder_name(context.dataset.encoder if context else str(config.data.encoder))
            nodes, memory = usable_nodes(config.resources.gpus), trial_memory(config, encoder)
            plan = plan_resources(config.resources, nodes, concurrent, memory)
            check_nodes(run, config, _frozen_models(config, encoder, context))
            if plan.has_several_cards and not trials:
                stack.enter_context(first_card_reserved(plan))
            if dashboard:
                say(f"TensorBoard: {tensorboard(run.address)}")
                say(f"Ray's dashboard: {ray_dashboard or 'this Ray was started without one'}")
        if not context:
            prepared = prepare_in_run(config, run, "dataset" in manifest, address)
            context = RunContext(prepared).checked()
        stack.enter_context(reading(context.dataset.folder, TABLE))
        identity["dataset"] = context.dataset.fingerprint
        check_same(run, manifest, identity)
        if plan:
            on_this_cpu = not plan.learner.gpus and address in (None, LOCAL)
            say("\n".join(notices(context, on_this_cpu, is_search=bool(trials))))
            if on_this_cpu and context.networks.pretrained:
                say(_duration(run, context, trials, plan, concurrent))
            run.write_manifest(RUN, identity | origin.merged_with(manifest))
        yield OpenRun(context, plan)
        if plan or not run.has(REPORT):
            write_report(run.address)


def _duration(
    run: Folder, context: RunContext, trials: TrialPlan | None, plan: ResourcePlan, concurrent: int
) -> str:
    threads = plan.learner.threads
    if not trials:
        finished = max(len(history_of(run)), cached_epochs(context))
        duration = describe_duration(cpu_seconds(context, threads).after(finished))
        subject = "The rest of this schedule" if finished else "This schedule"
        return f"{subject} will take about {duration} on this machine's CPU."
    at_once = min(concurrent, trials_at_once(plan, cluster_nodes()))
    ended = ended_trials(run)
    duration = describe_duration(search_seconds(context, trials, threads, ended) / at_once)
    subject = "The rest of this search" if ended else "This search"
    return (
        f"{subject} will take about {duration} on this machine's CPU, or less if it prunes "
        "trials. search.minutes sets a limit."
    )


def _frozen_models(config: Config, encoder: str, context: RunContext | None) -> list[BaseModelId]:
    """The models that actors will load, as far as is known before the data is prepared."""
    names = [encoder] if config.generator.kind == "vlm" and is_vlm(encoder) else []
    if context and context.loads_image_text_model:
        names.append(str(context.dataset.image_text_model))
    return list(map(BaseModelId.parse, names))


def prepare_in_run(
    config: Config, run: Folder, started: bool, address: str | None = None
) -> Config:
    """Prepares the config's source into RUN/data, and returns the config with that dataset."""
    data, folder = config.data, run / "data"
    if started and folder.has(TABLE):
        say(f"Using {data.source} as it was when this run began, from {folder}.")
    else:
        source = str(data.source)
        prepare(source, folder.address, encoder=data.encoder, subset=data.subset, address=address)
    return load_config(config, {"data.path": folder.address})


def write_best_config(run: Folder, best: Config) -> None:
    without_search = best.model_copy(update={"search": type(best.search)()})
    run.write(BEST_CONFIG, dump_config(without_search).encode())
