"""What an image-text model knows about which of the LSTM's words fit a photo."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.store import Dataset, image_embeddings
from rlcap.models.features import directions
from rlcap.models.layers import pad_rows

_FIRST_WEIGHT = 0.3
_SUMMARY_SHARPNESS = 2
_PHOTOS = 500  # on which the matches are standardised
_MIN_SPREAD = 1e-3  # of the matches, for training photos that are all alike


class WordMatch(nn.Module):
    """A word's match is the cosine of its embedding with the photo's, standardised.

    The LSTM uses the matches in two ways. Each word gets a bonus on its logit, which a gate opens
    where a word about the photo is due. A summary of the best words is added to every input.
    """

    words: Tensor
    center: Tensor
    spread: Tensor

    def __init__(self, words: int, vector_size: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.register_buffer("words", torch.zeros(words, vector_size // 2))
        self.register_buffer("center", torch.zeros(vector_size // 2))
        self.register_buffer("spread", torch.ones(1))
        # The weights of a bonus's two terms: those that all words share, and each word's own.
        self.shared = nn.Parameter(torch.full((2,), _FIRST_WEIGHT))
        self.own = nn.Parameter(torch.zeros(words, 2))
        self.gate = nn.Linear(hidden, 1)
        self.summary = nn.Linear(embedding, embedding)

    def fit(self, dataset: Dataset, tokens: Sequence[str]) -> None:
        """A token that the dataset has no embedding for has a match of 0 with every photo."""
        embedded = dataset.embedded_words()
        if not (rows := [row for row, token in enumerate(tokens) if token.lower() in embedded]):
            return
        words = torch.tensor(np.stack([embedded[tokens[row].lower()] for row in rows])).float()
        self.words[rows] = words - words.mean(dim=0)
        step = math.ceil(dataset.training_size / _PHOTOS)
        vectors = torch.tensor(dataset.vectors[: dataset.training_size : step])
        photos = directions(image_embeddings(vectors))
        self.center.copy_(photos.mean(dim=0))
        matches = (photos - self.center) @ self.words[rows].T
        self.spread.fill_(matches.square().mean().sqrt().clamp(min=_MIN_SPREAD))

    def forward(self, vectors: Tensor, word_inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The bonuses [B, V] and the summaries [B, E]. `word_inputs` [V, E] are the LSTM's."""
        photos = (directions(image_embeddings(vectors)) - self.center) / self.spread
        matches = F.linear(photos, self.words).to(word_inputs.dtype)
        linear, quadratic = (self.shared + _FIRST_WEIGHT * self.own).T
        bonuses = linear * matches + quadratic * (matches.relu() / 2).square()
        return bonuses, self.summary((_SUMMARY_SHARPNESS * matches).softmax(dim=1) @ word_inputs)

    def add_bonuses(self, logits: Tensor, bonuses: Tensor, images: Tensor, outputs: Tensor) -> None:
        """Changes `logits`, whose first R rows are for `images` [R] and the LSTM's `outputs`."""
        gates = 2 * self.gate(pad_rows(outputs)).sigmoid()
        rows = F.pad(images, (0, len(logits) - len(images)))
        logits.addcmul_(bonuses.to(logits.dtype).index_select(0, rows), gates.to(logits.dtype))
