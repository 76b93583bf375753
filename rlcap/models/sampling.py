"""Sampled decoding: G acts in the environment."""

import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.models.chance import draw, fold
from rlcap.models.generator import Context, Generator
from rlcap_envs import CaptionEpisodes


@torch.no_grad()
def play(
    generator: Generator,
    context: Context,
    episodes: CaptionEpisodes,
    keys: Tensor,
    prefixes: Tensor | None = None,
) -> None:
    """Samples every episode to its end. `episodes.images` are rows of `context`.

    Episodes with the same image and prefix share one node of a tree, and so one LSTM state and one
    softmax. An episode leaves the batch when it ends. `keys` [R] decide the draws. An episode
    follows its row of `prefixes` [R, T] wherever that is not negative.
    """
    rows = torch.arange(len(keys), device=keys.device)
    images, nodes = episodes.images.unique(return_inverse=True)
    tokens, state = torch.full_like(images, END), generator.first_state(context, images)
    for position in range(episodes.max_length):
        logits, state = generator.step(context, images, tokens, state)
        actions = draw(logits, nodes, fold(keys[rows], position))
        if prefixes is not None:
            given = prefixes[rows, position]
            actions = given.where(given >= 0, actions)
        running = (~episodes.step(rows, actions)).nonzero()[:, 0]
        if not len(running):
            return
        rows, words = rows[running], logits.shape[1]
        branches, nodes = (nodes * words + actions)[running].unique(return_inverse=True)
        parents, tokens = branches // words, branches % words
        images, state = images[parents], state[:, :, parents]
