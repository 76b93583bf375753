"""Sampling: G acts in the environment until every episode has ended."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlcap.generators.interface import Generator, Step
from rlcap.generators.softmax import sample_tokens, uniform_pairs
from rlcap.runtime.rng import fold_in
from rlcap_envs import CaptionEpisodes, Reward

FREE = -1
"""Marks a position of a forced prefix at which G samples its own token."""

LogitsProcessor = Callable[[Tensor, Tensor], Tensor]
"""Takes logits [R, V] and each row's tokens so far [R, t], and returns the logits to choose from.

It may change the logits in place.
"""


def no_reward(images: Tensor, captions: Tensor) -> Tensor:
    return torch.zeros(len(images), device=images.device)


@torch.no_grad()
def generate(
    generator: Generator,
    prefilled: Step,
    keys: Tensor,
    reward: Reward = no_reward,
    prefixes: Tensor | None = None,
    processor: LogitsProcessor | None = None,
    max_length: int | None = None,
    probs: Tensor | None = None,
) -> CaptionEpisodes:
    """Samples K episodes for each prefilled image. `keys` [B, K] seed them.

    An episode is forced to follow its row of `prefixes` [B * K, T] wherever that is not `FREE`.
    Without prefixes, `probs` [B * K, T] is filled with the probability of each sampled token.

    Unless shapes are fixed, episodes with the same image and tokens so far share one row of G's
    batch, and an episode leaves the batch when it ends.
    """
    (count, samples), fixed = keys.shape, generator.fixed_shapes
    running = torch.arange(count * samples, device=keys.device)
    episodes = CaptionEpisodes(running // samples, reward, max_length or generator.max_length)
    positions = torch.arange(episodes.max_length, device=keys.device)
    all_uniforms = uniform_pairs(fold_in(keys.flatten(), positions[:, None]))  # [T, B * K, 2]
    rows = episodes.images  # each running episode's row in G's batch
    logits, cache = prefilled.logits.clone(), prefilled.cache
    written = running.new_empty(count, 0)  # each row's tokens so far, for the processor
    for position, uniforms in enumerate(all_uniforms):
        if processor:
            logits = processor(logits, written)
        uniforms = uniforms if fixed else uniforms.index_select(0, running)
        active = slice(None) if fixed else running  # a slice needs no kernel
        if prefixes is None:
            actions, action_probs = sample_tokens(logits, rows, uniforms)
            if probs is not None:
                probs[active, position] = action_probs
        else:
            actions = prefixes[running, position]
            free = slice(None) if fixed else (actions == FREE).nonzero()[:, 0]
            sampled, _ = sample_tokens(logits, rows[free], uniforms[free])
            actions[free] = sampled.where(actions[free] == FREE, actions[free])
        ended = episodes.step(active, actions)

        if position + 1 == episodes.max_length:
            break
        if fixed:  # after the first token, every episode has a row of its own
            if generator.checks_for_the_end(position) and ended.all():
                break
            parents, tokens, rows = None if position else rows, actions, running
        else:  # one new row for each distinct pair of a row and a token
            kept, width = (~ended).nonzero()[:, 0], logits.shape[1]
            if not len(kept):
                break
            running = running[kept]
            pairs, rows = (rows * width + actions)[kept].unique(return_inverse=True)
            parents, tokens = pairs // width, pairs % width
        if processor:
            written = torch.column_stack([written if parents is None else written[parents], tokens])
        logits, cache = generator.step(cache, parents, tokens, samples)
    return episodes


def greedy(logits: Tensor, written: Tensor) -> Tensor:
    """A logits processor that bans all but the likeliest token."""
    return torch.full_like(logits, -torch.inf).scatter_(1, logits.argmax(dim=1, keepdim=True), 0)


def truncate(logits: Tensor, top_k: int | None, top_p: float) -> Tensor:
    """Top-k filtering, followed by top-p (nucleus) filtering."""
    if top_k is None and top_p == 1:
        return logits
    values, tokens = logits.topk(min(top_k or logits.shape[1], logits.shape[1]))
    probs = values.softmax(dim=1)
    values[probs.cumsum(dim=1) - probs >= top_p] = -torch.inf
    return torch.full_like(logits, -torch.inf).scatter_(1, tokens, values)
