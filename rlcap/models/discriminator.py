"""D: a text CNN (Kim 2014) that tells human captions from generated ones."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.models.captions import real_positions, trim
from rlcap.models.layers import Dropout, FeatureProjection

_MATCH_WIDTH = 256
_MATCH_SCALE = 10.0  # a cosine alone spans too little of the sigmoid


class Discriminator(nn.Module):
    """Scores a caption's wording and, with `sees_image`, adds how well it matches the image."""

    def __init__(
        self,
        vocabulary_size: int,
        vector_size: int,
        *,
        embedding: int,
        filters: Mapping[int, int],
        dropout: float,
        sees_image: bool,
    ) -> None:
        super().__init__()
        total = sum(filters.values())
        self.sees_image, self.widths = sees_image, sorted(filters)
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        # Convolutions as matrix products over unfolded windows, which CPUs run far faster.
        self.filters = nn.ModuleList(
            nn.Linear(width * embedding, filters[width]) for width in self.widths
        )
        self.highway = nn.Linear(total, 2 * total)
        self.dropout = Dropout(dropout)
        self.wording = nn.Linear(total, 1)
        if sees_image:
            self.text_match = nn.Linear(total, _MATCH_WIDTH)
            self.image_match = FeatureProjection(vector_size, _MATCH_WIDTH, dropout)

    def read(self, captions: Tensor) -> Tensor:
        """One vector for each caption [R, filters].

        A window is named by the position at which it ends, so none that counts covers padding.
        """
        captions = trim(captions)
        padding = ~real_positions(captions)[..., None]
        words, size = self.embedding(captions).flatten(1), self.embedding.embedding_dim
        peaks = []
        for width, bank in zip(self.widths, self.filters, strict=True):
            span = width * size
            windows = F.pad(words, (span - size, 0)).unfold(1, span, size)  # [R, T, span]
            peaks.append(bank(windows.contiguous()).masked_fill_(padding, -torch.inf).amax(dim=1))
        pooled = torch.cat(peaks, dim=1).relu()
        change, gate = self.highway(pooled).chunk(2, dim=1)
        return self.dropout(pooled + gate.sigmoid() * (change.relu() - pooled))

    def forward(self, captions: Tensor, vectors: Tensor) -> Tensor:
        """The logit that a person wrote each caption for each image [R, B]."""
        texts = self.read(captions)
        logits = self.wording(texts).float()
        if not self.sees_image:
            return logits.expand(-1, len(vectors))
        cosines = F.normalize(self.text_match(texts)) @ F.normalize(self.image_match(vectors)).T
        return logits + _MATCH_SCALE * cosines.float()
