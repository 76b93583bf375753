"""Image captioners trained by adversarial reinforcement learning on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcap.runtime.errors import UserError

if TYPE_CHECKING:
    from rlcap.api.captioner import Captioned, Captioner
    from rlcap.api.environment import make_env
    from rlcap.api.evaluation import evaluate
    from rlcap.api.exporting import export
    from rlcap.api.library import caption_library
    from rlcap.api.paper_experiment import experiment
    from rlcap.api.preparation import prepare
    from rlcap.api.training import search, train
    from rlcap.data.photos import PhotoError
    from rlcap.metrics.scoring import score

__all__ = [
    "Captioned",
    "Captioner",
    "PhotoError",
    "UserError",
    "caption_library",
    "evaluate",
    "experiment",
    "export",
    "make_env",
    "prepare",
    "score",
    "search",
    "train",
]

# Imported on first use, so that scoring never loads torch and captioning never loads Ray.
_MODULES = {
    "Captioned": "rlcap.api.captioner",
    "Captioner": "rlcap.api.captioner",
    "PhotoError": "rlcap.data.photos",
    "caption_library": "rlcap.api.library",
    "evaluate": "rlcap.api.evaluation",
    "experiment": "rlcap.api.paper_experiment",
    "export": "rlcap.api.exporting",
    "make_env": "rlcap.api.environment",
    "prepare": "rlcap.api.preparation",
    "score": "rlcap.metrics.scoring",
    "search": "rlcap.api.training",
    "train": "rlcap.api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rlcap' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
