"""Captions as tensors of token ids [R, T], padded with the end token.

Shapes in comments use these letters:

    I  images in a dataset       V  vocabulary size            F  width of an image's vector
    B  images in a batch         Q  nodes of a prefix tree     N  cells in an image's grid
    K  captions of an image      E  embedding width            C  channels of a cell
    R  rows, one per caption     H  hidden width
    T  most tokens in a caption  L  layers
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END


def token_mask(captions: Tensor) -> Tensor:
    """True up to and including each caption's first end token, and False on the padding."""
    ends = captions == END
    return ends.cumsum(dim=-1) <= ends


def pad_captions(rows: Sequence[Sequence[int]], length: int) -> Tensor:
    """Rows of ids as one tensor [R, length]. A longer row is cut."""
    padded = np.full((len(rows), length), END, np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row[:length]
    return torch.from_numpy(padded)
