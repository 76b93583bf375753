"""A user's function as a term of the reward."""

import pkgutil
import reprlib
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.runtime.errors import UserError
from rlcap.training.context import RunContext
from rlcap_envs import Reward


class PhotoInfo(NamedTuple):
    id: str
    path: str
    references: list[str]


@cache
def find_function(name: str) -> Callable[[list[str], list[PhotoInfo]], Sequence[float]]:
    """Looks among the installed packages, and in the working directory."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise UserError(
            f"reward.function {name} cannot be imported ({error}). Put its module in the working "
            "directory or install it."
        ) from None
    if not callable(function):
        raise UserError(f"reward.function {name} is not a function.")
    return function


def user_reward(name: str, job: RunContext, dataset_rows: np.ndarray) -> Reward:
    """The named function's, for captions of the training images `dataset_rows` [B]."""
    photos = list(
        map(PhotoInfo, *(job.dataset.column(key, dataset_rows) for key in PhotoInfo._fields))
    )

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        texts = job.vocabulary.decode(captions.tolist())
        paid = find_function(name)(texts, [photos[image] for image in images.tolist()])
        try:
            rewards = torch.as_tensor(paid, dtype=torch.float32, device=images.device)
        except (TypeError, ValueError, RuntimeError):
            rewards = torch.empty(0)
        if rewards.shape != images.shape or not rewards.isfinite().all():
            raise UserError(
                f"reward.function {name} must return one finite number for each of its "
                f"{len(texts)} captions, but gave {reprlib.repr(paid)}."
            )
        return rewards

    return reward
