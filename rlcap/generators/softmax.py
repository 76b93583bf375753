"""Sampling, top-k and log-probabilities, with as few passes over the vocabulary as possible.

Sampling and top-k work in two stages: first on blocks of tokens, and then inside the chosen blocks.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

BLOCK = 64


def pad_to_blocks(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Pads an output layer with banned tokens to a multiple of `BLOCK`.

    Products with a matrix of such a size are also faster, on a GPU several times.
    """
    padding = -len(bias) % BLOCK
    return F.pad(weight, (0, 0, 0, padding)), F.pad(bias, (0, padding), value=-torch.inf)


def uniform_pairs(keys: Tensor) -> Tensor:
    """Two uniform numbers for each key [..., 2]. A 0 could pick a banned token, so none is."""
    return ((torch.stack([keys >> 24, keys], dim=-1) & 0xFFFFFF) + 1) / 2**24


def sample_tokens(logits: Tensor, rows: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """For each r, a token from the softmax of `logits[rows[r]]`, and its probability.

    `uniforms[r]` chooses it.
    """
    probs = logits.softmax(dim=1).view(-1, BLOCK)
    totals = probs.sum(dim=1).view(len(logits), -1).cumsum(dim=1, dtype=torch.float32)
    blocks = _inverse_cdf(totals.index_select(0, rows), uniforms[:, :1])
    in_block = probs.index_select(0, blocks.add(rows, alpha=totals.shape[1]))
    offsets = _inverse_cdf(in_block.cumsum(dim=1, dtype=torch.float32), uniforms[:, 1:])
    return offsets.add(blocks, alpha=BLOCK), in_block.gather(1, offsets[:, None])[:, 0].float()


def top_tokens(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`. It searches only the `count` blocks with the highest maxima."""
    blocks = scores.unflatten(1, (-1, BLOCK))
    chosen = blocks.amax(dim=2).topk(min(count, blocks.shape[1])).indices
    starts = torch.arange(len(scores), device=scores.device)[:, None] * blocks.shape[1]
    searched = blocks.flatten(0, 1).index_select(0, (starts + chosen).flatten())
    values, indices = searched.view(len(scores), -1).topk(min(count, scores.shape[1]))
    return values, chosen.gather(1, indices // BLOCK) * BLOCK + indices % BLOCK


def gather_log_probs(logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """`logits.log_softmax(1)[rows, tokens]` in float32. It overwrites `logits`."""
    return _GatherLogProbs.apply(logits, rows.flatten(), tokens.flatten()).view(tokens.shape)


def gather_at_two_temperatures(
    logits: Tensor, rows: Tensor, tokens: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """`gather_log_probs` at a temperature of 1, and at `temperature`."""
    scaled = None if temperature == 1 else gather_log_probs(logits / temperature, rows, tokens)
    plain = gather_log_probs(logits, rows, tokens)
    return plain, plain if scaled is None else scaled


class _GatherLogProbs(torch.autograd.Function):
    """One buffer holds the logits, then their softmax, and then their gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        probs, indices = torch.softmax(logits, 1, out=logits), rows * logits.shape[1] + tokens
        ctx.save_for_backward(probs, rows, indices)
        return probs.take(indices).float().clamp_(min=torch.finfo(torch.float32).tiny).log_()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        probs, rows, indices = ctx.saved_tensors
        totals = grad_output.new_zeros(len(probs)).index_add_(0, rows, grad_output)
        probs *= -totals.to(probs.dtype)[:, None]
        probs.view(-1).index_add_(0, indices, grad_output.to(probs.dtype))
        return probs, None, None


def _inverse_cdf(totals: Tensor, uniform: Tensor) -> Tensor:
    return torch.searchsorted(totals, uniform * totals[:, -1:])[:, 0]
