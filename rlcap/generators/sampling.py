"""Sampled decoding: G acts in the environment."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.generators.lstm.generator import Context, Generator
from rlcap.generators.softmax import draw, uniform_pairs
from rlcap.runtime.devices import has_fixed_shapes
from rlcap.runtime.rng import fold_in
from rlcap_envs import CaptionEpisodes, Reward

FREE = -1
"""In a prefix, a position whose token G draws."""

LogitsProcessor = Callable[[Tensor, int], Tensor]
"""Changes the logits [R, V] of a position before a word is drawn from them."""


def no_reward(images: Tensor, captions: Tensor) -> Tensor:
    return torch.zeros(len(images), device=images.device)


@torch.no_grad()
def play(
    generator: Generator,
    context: Context,
    keys: Tensor,
    reward: Reward = no_reward,
    prefixes: Tensor | None = None,
    reshape: LogitsProcessor | None = None,
) -> CaptionEpisodes:
    """Samples K episodes to their end for each image of `context`. `keys` [B, K] decide the draws.

    An episode follows its row of `prefixes` [B * K, T] wherever that is not `FREE`.

    On a CPU, episodes with the same image and prefix share one node of a tree, and so one LSTM
    state and one softmax, and an episode leaves the batch when it ends.
    """
    (count, each), fixed = keys.shape, has_fixed_shapes(keys.device)
    rows = torch.arange(count * each, device=keys.device)
    episodes = CaptionEpisodes(rows // each, reward, generator.max_length)
    positions = torch.arange(episodes.max_length, device=keys.device)
    uniforms = uniform_pairs(fold_in(keys.flatten(), positions[:, None]))  # [T, B * K, 2]
    images, nodes = rows[:count], episodes.images
    tokens, state = torch.full_like(images, END), context.state
    for position, chances in enumerate(uniforms):
        logits, state = generator.step(context, images, tokens, state, each)
        if reshape:
            logits = reshape(logits, position)
        chances = chances if fixed else chances.index_select(0, rows)
        if prefixes is None:
            actions = draw(logits, nodes, chances)
        else:
            actions = prefixes[rows, position]
            free = slice(None) if fixed else (actions == FREE).nonzero()[:, 0]
            drawn = draw(logits, nodes[free], chances[free])
            actions[free] = drawn.where(actions[free] == FREE, actions[free])
        ended = episodes.step(rows, actions)
        if fixed:
            parents, tokens, nodes = nodes, actions, rows
        else:
            running, words = (~ended).nonzero()[:, 0], logits.shape[1]
            if not len(running):
                break
            rows = rows[running]
            branches, nodes = (nodes * words + actions)[running].unique(return_inverse=True)
            parents, tokens = branches // words, branches % words
        if not (fixed and position):  # from there on, each row follows on from itself
            images, state = images[parents], state.index_select(2, parents)
    return episodes


def greedy(logits: Tensor, position: int) -> Tensor:
    """Leaves only the likeliest word."""
    return torch.full_like(logits, -torch.inf).scatter_(1, logits.argmax(dim=1, keepdim=True), 0)
