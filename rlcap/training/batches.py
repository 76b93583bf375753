"""The order in which training visits the images."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from rlcap.runtime.rng import fold_in, make_key


class Batches:
    """An endless sequence of batches of image numbers, reshuffled for each pass over the data.

    `names`, such as a seed and a stage, decide the shuffling.
    """

    def __init__(self, images: int, batch_size: int, *names: object) -> None:
        self.per_pass = math.ceil(images / batch_size)
        self._images, self._names = images, names
        self._pass, self._batches = -1, list[np.ndarray]()

    def __getitem__(self, step: int) -> np.ndarray:
        number, index = divmod(step, self.per_pass)
        if number != self._pass:
            order = np.random.default_rng(make_key(*self._names, number)).permutation(self._images)
            self._pass, self._batches = number, np.array_split(order, self.per_pass)
        return self._batches[index]

    def key(self, step: int) -> int:
        """The RNG key of one step."""
        return make_key(*self._names, "step", step)

    def rollout_request(self, steps: Sequence[int]) -> dict[str, np.ndarray]:
        """The `images` of some steps, concatenated, and their `keys`."""
        return {
            "images": np.concatenate([self[step] for step in steps]),
            "keys": np.concatenate([image_keys(self.key(step), self[step]) for step in steps]),
        }


class MixedBatches(Batches):
    """Each batch of captioned images is followed by `count` of the dataset rows `uncaptioned`."""

    def __init__(
        self, images: int, batch_size: int, uncaptioned: np.ndarray, count: int, *names: object
    ) -> None:
        super().__init__(images, batch_size, *names)
        self._rows = uncaptioned
        self._uncaptioned = Batches(len(uncaptioned), count, *names, "uncaptioned")

    def __getitem__(self, step: int) -> np.ndarray:
        return np.concatenate([super().__getitem__(step), self._rows[self._uncaptioned[step]]])


def image_keys(key: int, images: np.ndarray) -> np.ndarray:
    """An RNG key for each image, so that its samples do not depend on which actor gets it."""
    return fold_in(key, torch.tensor(images)).numpy()
