"""Image captioners trained by adversarial reinforcement learning on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcap.errors import UserError

if TYPE_CHECKING:
    from rlcap.captioner import Captioner
    from rlcap.data.photos import PhotoError
    from rlcap.evaluation import evaluate
    from rlcap.experiments import search, train
    from rlcap.metrics.scoring import score
    from rlcap.paper_experiment import experiment
    from rlcap.preparation import prepare

__all__ = [
    "Captioner",
    "PhotoError",
    "UserError",
    "evaluate",
    "experiment",
    "prepare",
    "score",
    "search",
    "train",
]

# Imported on first use, so that scoring never loads torch and captioning never loads Ray.
_HOMES = {
    "Captioner": "rlcap.captioner",
    "PhotoError": "rlcap.data.photos",
    "evaluate": "rlcap.evaluation",
    "experiment": "rlcap.paper_experiment",
    "prepare": "rlcap.preparation",
    "score": "rlcap.metrics.scoring",
    "search": "rlcap.experiments",
    "train": "rlcap.experiments",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlcap' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
