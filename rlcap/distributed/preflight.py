"""Checks before training that every node of a cluster can use the run's storage and code."""

import uuid
from contextlib import ExitStack
from importlib.metadata import version

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.distributed.failures import root_cause
from rlcap.distributed.resources import ResourcePlan
from rlcap.runtime.console import say
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.formats import DATASET, MODEL
from rlcap.training.user_reward import find_function

_PROBE = ".probe"


def check_nodes(run: Folder, config: Config, plan: ResourcePlan) -> None:
    """Each node that could host an actor must see the same inputs, and be able to write."""
    here, alive = ray.get_runtime_context().get_node_id(), [n for n in ray.nodes() if n["Alive"]]
    usable = [node for node in alive if node["Resources"].get("CPU")]
    targets = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], True)}
        for node in usable
        if node["NodeID"] != here
    ]
    if not any(node["Resources"].get("GPU", 0) >= plan.learner.gpus for node in usable):
        say("Waiting for the cluster to start a worker.")
        targets.append({"num_cpus": plan.learner.cpus, "num_gpus": plan.learner.gpus})
    if not targets:
        return
    folders = [run, *([Folder.at(config.cache)] if config.cache else [])]
    name = f"{_PROBE}-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        for folder in folders:
            folder.write(name, b"")
            stack.callback(folder.remove, name)
        probe, expected = ray.remote(_probe), _contents(config)
        try:
            ray.get([probe.options(**at).remote(folders, name, config, expected) for at in targets])
        except RayError as error:
            reason = str(root_cause(error)).strip().splitlines()[-1]
            raise UserError(
                f"A node of the cluster cannot do this run: {reason} Every node needs the same "
                "rlcap, and --out, --data, cache and start_from on storage that all can reach, "
                "such as s3://bucket/name or a shared disk."
            ) from None


def _probe(folders: list[Folder], name: str, config: Config, expected: dict[str, object]) -> None:
    node = ray.util.get_node_ip_address()
    try:
        for folder in folders:
            if not folder.has(name):
                raise UserError(f"it does not see {folder}.")
            folder.write(written := f"{name}-{uuid.uuid4().hex}", b"")
            folder.remove(written)
        for what, found in _contents(config).items():
            if found != expected[what]:
                raise UserError(f"{what} differs from the one here.")
    except (OSError, UserError) as error:
        raise UserError(f"on {node}, {error}") from None


def _contents(config: Config) -> dict[str, object]:
    """What must be the same on every node. A remote dataset is not downloaded for this."""
    found: dict[str, object] = {"the version of rlcap": version("rlcap")}
    if data := config.data.path:
        folder = Folder.at(data)
        found[data] = (
            Dataset(data).fingerprint if folder.is_local else folder.read_manifest(DATASET)
        )
    if model := config.start_from:
        found[model] = Folder.at(model).read_manifest(MODEL)
    if function := config.reward.function:
        find_function(function)
    return found
