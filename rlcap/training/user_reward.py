"""Adds a user's own function to the reward."""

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

from rlcap.data.store import Dataset
from rlcap.generators.interface import Tokenizer
from rlcap.runtime.errors import UserError
from rlcap_envs import Reward


class PhotoInfo(NamedTuple):
    """What the function receives about each caption's photo."""

    id: str
    path: str
    references: list[str]


@cache
def find_function(name: str) -> Callable[[list[str], list[PhotoInfo]], Sequence[float]]:
    """Imports `module:name` from the installed packages or the working directory."""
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


def user_reward(
    name: str, tokenizer: Tokenizer, dataset: Dataset, dataset_rows: np.ndarray
) -> Reward:
    """The named function as a reward, for the training images `dataset_rows` [B]."""
    photos = list(map(PhotoInfo, *(dataset.column(key, dataset_rows) for key in PhotoInfo._fields)))

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        texts = tokenizer.decode(captions.tolist())
        returned = find_function(name)(texts, [photos[image] for image in images.tolist()])
        try:
            rewards = torch.as_tensor(returned, dtype=torch.float32, device=images.device)
        except (TypeError, ValueError, RuntimeError):
            rewards = torch.empty(0)
        if rewards.shape != images.shape or not rewards.isfinite().all():
            raise UserError(
                f"reward.function {name} must return one finite number for each of its "
                f"{len(texts)} captions, but gave {reprlib.repr(returned)}."
            )
        return rewards

    return reward
