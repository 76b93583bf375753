"""Reading a softmax over the vocabulary with as few passes over it as can be."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

_BLOCK = 64


def pad_to_blocks(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """An output layer with banned words appended, up to a size that `draw` and `top_tokens` take.

    A GPU also multiplies by a matrix of such a size several times as fast.
    """
    spare = -len(bias) % _BLOCK
    return F.pad(weight, (0, 0, 0, spare)), F.pad(bias, (0, spare), value=-torch.inf)


def uniform_pairs(keys: Tensor) -> Tensor:
    """Two numbers for each key [..., 2]. They lie in (0, 1], so none picks a weight of zero."""
    return ((torch.stack([keys >> 24, keys], dim=-1) & 0xFFFFFF) + 1) / 2**24


def draw(logits: Tensor, rows: Tensor, uniforms: Tensor) -> Tensor:
    """For each of `uniforms` [R, 2], a word drawn from the softmax of `logits[row]`.

    Drawing a block of words and then a word in it spares a running sum over the vocabulary.
    """
    weights = logits.softmax(dim=1).view(-1, _BLOCK)
    totals = weights.sum(dim=1).view(len(logits), -1).cumsum(dim=1, dtype=torch.float32)
    blocks = _pick(totals.index_select(0, rows), uniforms[:, :1])
    within = weights.index_select(0, blocks.add(rows, alpha=totals.shape[1]))
    places = _pick(within.cumsum(dim=1, dtype=torch.float32), uniforms[:, 1:])
    return places.add(blocks, alpha=_BLOCK)


def top_tokens(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Like `topk` over the words. It looks only into the `count` blocks with the highest peaks."""
    blocks = scores.unflatten(1, (-1, _BLOCK))
    chosen = blocks.amax(dim=2).topk(min(count, blocks.shape[1])).indices
    firsts = torch.arange(len(scores), device=scores.device)[:, None] * blocks.shape[1]
    near = blocks.flatten(0, 1).index_select(0, (firsts + chosen).flatten()).view(len(scores), -1)
    values, places = near.topk(min(count, scores.shape[1]))
    return values, chosen.gather(1, places // _BLOCK) * _BLOCK + places % _BLOCK


def gather_log_probs(logits: Tensor, rows: Tensor, words: Tensor) -> Tensor:
    """`logits.log_softmax(1)[rows, words]` in float32. It uses up `logits`."""
    return _GatherLogProbs.apply(logits, rows.flatten(), words.flatten()).view(words.shape)


class _GatherLogProbs(torch.autograd.Function):
    """The logits turn into the softmax and then into their gradient, in place."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, words: Tensor) -> Tensor:
        chances, cells = torch.softmax(logits, 1, out=logits), rows * logits.shape[1] + words
        ctx.save_for_backward(chances, rows, cells)
        return chances.take(cells).float().clamp_(min=torch.finfo(torch.float32).tiny).log_()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_picks: Tensor) -> tuple[Tensor, None, None]:
        chances, rows, cells = ctx.saved_tensors
        totals = of_picks.new_zeros(len(chances)).index_add_(0, rows, of_picks)
        chances *= -totals.to(chances.dtype)[:, None]
        chances.view(-1).index_add_(0, cells, of_picks.to(chances.dtype))
        return chances, None, None


def _pick(totals: Tensor, uniform: Tensor) -> Tensor:
    return torch.searchsorted(totals, uniform * totals[:, -1:])[:, 0]
