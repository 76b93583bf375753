"""The kinds of folder that rlcap writes, and the format version of each."""

from collections.abc import Callable
from dataclasses import dataclass

from rlcap.storage.migrations import Fields, upgrade_model, upgrade_run


@dataclass(frozen=True)
class Format:
    """A folder of this kind has a manifest, `<name>.json`, which holds its format version."""

    name: str
    version: int
    upgrade: Callable[[Fields], Fields] = dict
    """Upgrades the manifest of any earlier version to the current one."""

    @property
    def manifest(self) -> str:
        return f"{self.name}.json"


DATASET = Format("dataset", 4)
RUN = Format("run", 8, upgrade_run)
MODEL = Format("model", 7, upgrade_model)
EXPERIMENT = Format("experiment", 1)
CACHE = Format("cache", 1)
