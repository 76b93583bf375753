"""D: a text CNN (Kim 2014) that tells human captions from generated ones."""

from collections.abc import Mapping
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.models.layers import Dropout, FeatureProjection, pad_rows
from rlcap.models.prefix_tree import PrefixTree, prefix_tree
from rlcap.models.tokens import token_mask
from rlcap.runtime.devices import has_fixed_shapes

_MATCH_WIDTH = 256
_MATCH_SCALE = 10.0  # an unscaled cosine covers only the middle of the sigmoid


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
        filters = {int(width): count for width, count in filters.items()}  # JSON's keys are text
        total = sum(filters.values())
        self.sees_image, self.widths = sees_image, sorted(filters)
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        nn.init.normal_(self.embedding.weight, std=0.2)  # at torch's 1, it learns more slowly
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

    def encode(self, captions: Tensor) -> Tensor:
        """One vector for each caption [R, filters].

        The convolutions are causal: the window at a position ends there. So no window covers the
        padding, and captions with a common prefix share that prefix's windows and maxima.
        """
        mask, widest = token_mask(captions), self.widths[-1]
        tree, zero_word = prefix_tree(captions, mask), self.embedding.num_embeddings
        windows = F.pad(captions, (widest - 1, 0), value=zero_word).unfold(1, widest, 1)
        words = F.pad(self.embedding.weight, (0, 0, 0, 1))
        words = words.index_select(0, windows[tree.rows, tree.positions].flatten())
        words = words.view(len(tree.rows), widest, -1)
        banks = zip(self.widths, self.filters, strict=True)
        responses = torch.cat([bank(words[:, -w:].flatten(1)) for w, bank in banks], dim=1)

        pooled = pad_rows(_max_pool(responses, tree, mask).relu())
        transformed, gate = self.highway(pooled).chunk(2, dim=1)
        return self.dropout(pooled.lerp(transformed.relu(), gate.sigmoid()))[: len(captions)]

    def forward(self, captions: Tensor, vectors: Tensor) -> Tensor:
        """The logit that a person wrote each caption for each image [R, B]."""
        texts = self.encode(captions)
        logits = self.wording(texts).float()
        if not self.sees_image:
            return logits.expand(-1, len(vectors))
        cosines = F.normalize(self.text_match(texts)) @ F.normalize(self.image_match(vectors)).T
        return logits + _MATCH_SCALE * cosines.float()


def _max_pool(responses: Tensor, tree: PrefixTree, mask: Tensor) -> Tensor:
    """Each filter's maximum over each caption [R, filters], from its responses [Q, filters]."""
    if has_fixed_shapes(responses.device):  # the tree has no branches
        by_position = responses.unflatten(0, mask.T.shape)
        return by_position.where(mask.T[..., None], -torch.inf).amax(dim=0)
    sizes = [level.stop - level.start for level in tree.levels]
    *maxima, _ = responses.split([*sizes, len(responses) - sum(sizes)])
    for depth, (above, level) in enumerate(pairwise(tree.levels)):
        inherited = maxima[depth].index_select(0, tree.parents[level] - above.start)
        maxima[depth + 1] = torch.maximum(maxima[depth + 1], inherited)
    last = tree.nodes.gather(1, mask.sum(dim=1, keepdim=True) - 1)[:, 0]
    return torch.cat(maxima).index_select(0, last)
