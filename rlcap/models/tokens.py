"""Captions as tensors of ids [R, T], padded with the end token.

The project's axes: I images of a dataset, B images of a batch, K captions of an image, R rows (one
for each caption), T tokens at most, Q nodes of a prefix tree, M completions of a prefix,
V words, F image vector, N grid cells, C grid channels, E embedding, H hidden state, L layers.
"""

from torch import Tensor

from rlcap.data.vocabulary import END


def token_mask(captions: Tensor) -> Tensor:
    """True at every word and at the first end token, False after it."""
    ends = captions == END
    return ends.cumsum(dim=-1) <= ends
