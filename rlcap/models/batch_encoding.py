"""Encodes a batch in which some photos could not be read. Importing this does not load torch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rlcap.data.photos import PhotoError

if TYPE_CHECKING:
    from rlcap.models.encoder import Encoder

BATCH_SIZE = {"cpu": 16, "cuda": 128}


class Encoded(NamedTuple):
    errors: list[PhotoError | None]
    """One entry for each photo of the batch."""
    features: tuple[np.ndarray, np.ndarray] | None
    """The vectors and grids of the photos that have no error, or None if there are none."""


def encode_batch(encoder: Encoder, loaded: Sequence[np.ndarray | PhotoError]) -> Encoded:
    import torch

    errors = [each if isinstance(each, PhotoError) else None for each in loaded]
    if not (pixels := [each for each in loaded if isinstance(each, np.ndarray)]):
        return Encoded(errors, None)
    vectors, grids = encoder(torch.from_numpy(np.stack(pixels)))
    return Encoded(errors, (vectors.cpu().numpy(), grids.cpu().numpy()))
