"""Checks before training that every node of a cluster can use the run's storage and code."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version

import ray
from ray.exceptions import RayError

from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.distributed.failures import root_cause
from rlcap.distributed.nodes import on_node, running_nodes
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import base_folder
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.formats import DATASET, MODEL
from rlcap.training.user_reward import find_function

_PROBE = ".probe"


def check_nodes(run: Folder, config: Config, models: Sequence[BaseModelId] = ()) -> None:
    """Each node that could host an actor must see the same inputs, and be able to write.

    Each also fetches the frozen `models` now, unless it has them.
    """
    here = ray.get_runtime_context().get_node_id()
    targets = [on_node(node) for node in running_nodes("CPU") if node["NodeID"] != here]
    if not targets:
        return
    folders = [run, *([Folder.at(config.cache)] if config.cache else [])]
    name = f"{_PROBE}-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        for folder in folders:
            folder.write(name, b"")
            stack.callback(folder.remove, name)
        probe, inputs = ray.remote(_probe), (folders, name, config, _contents(config), models)
        try:
            ray.get([probe.options(**at).remote(*inputs) for at in targets])
        except RayError as error:
            reason = str(root_cause(error)).strip().splitlines()[-1]
            raise UserError(
                f"A node of the cluster cannot do this run: {reason} Every node needs the same "
                "rlcap, and --out, --data, cache and start_from on storage that all can reach, "
                "such as s3://bucket/name or a shared disk. With --address local, only this "
                "machine is used."
            ) from None


def _probe(
    folders: list[Folder],
    name: str,
    config: Config,
    expected: dict[str, object],
    models: Sequence[BaseModelId],
) -> None:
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
        for model in models:
            base_folder(model)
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
