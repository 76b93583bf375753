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


def photo_infos(dataset: Dataset, rows: np.ndarray) -> list[PhotoInfo]:
    return list(
        map(PhotoInfo, *(dataset.column(key, rows) for key in PhotoInfo._fields), strict=True)
    )


def call_function(name: str, texts: list[str], photos: list[PhotoInfo]) -> Tensor:
    """The named function's value [R] for each text and its photo."""
    returned = find_function(name)(texts, photos)
    try:
        rewards = torch.as_tensor(returned, dtype=torch.float32)
    except TypeError, ValueError, RuntimeError:
        rewards = torch.empty(0)
    if rewards.shape != (len(texts),) or not rewards.isfinite().all():
        raise UserError(
            f"reward.function {name} must return one finite number for each of its "
            f"{len(texts)} captions, but gave {reprlib.repr(returned)}."
        )
    return rewards.detach()


def user_reward(name: str, tokenizer: Tokenizer, photos: Sequence[PhotoInfo]) -> Reward:
    """The named function as a reward, for a batch of photos."""

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        texts = tokenizer.decode(captions.tolist())
        return call_function(name, texts, [photos[i] for i in images.tolist()]).to(images.device)

    return reward
