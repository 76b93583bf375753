"""Image captioners trained by adversarial reinforcement learning on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcap.errors import UserError

if TYPE_CHECKING:
    from rlcap.metrics.scoring import score

__all__ = ["UserError", "score"]

# Imported on first use, so that scoring never loads torch and captioning never loads Ray.
_HOMES = {
    "score": "rlcap.metrics.scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlcap' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
