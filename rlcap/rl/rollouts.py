"""Episodes that G plays in the environment: whole captions, and completions of their prefixes."""

import torch
from torch import Tensor

from rlcap.models.captions import real_positions
from rlcap.models.chance import fold
from rlcap.models.features import Features
from rlcap.models.generator import Generator
from rlcap.models.sampling import play
from rlcap_envs import CaptionEpisodes, Reward

_MOST_COMPLETIONS = 16_384  # in one batch, which bounds memory


class Rollouts:
    """`samples` captions for each image of a batch. `keys` [B] decide every draw."""

    @torch.no_grad()
    def __init__(
        self, generator: Generator, features: Features, reward: Reward, keys: Tensor, samples: int
    ) -> None:
        self._generator, self._context, self._reward = generator, generator.see(features), reward
        self._images = torch.arange(len(keys), device=keys.device).repeat_interleave(samples)
        self._keys = fold(keys[:, None], torch.arange(samples, device=keys.device)).flatten()
        self._episodes = self._play(self._images, self._keys)
        self.captions = self._episodes.tokens.unflatten(0, (-1, samples))  # [B, K, T]

    def rewards(self) -> Tensor:
        """Each caption's reward [B, K]."""
        return self._episodes.rewards().view(self.captions.shape[:2])

    def prefix_values(self, completions: int) -> Tensor:
        """The mean reward of `completions` continuations of the prefix that ends in each token.

        It is [B, K, T], and zero from a caption's last token on, where nothing is left to continue.
        """
        captions = self._episodes.tokens
        length, device = captions.shape[1], captions.device
        values = torch.zeros(captions.shape, device=device)
        unfinished = real_positions(captions)[:, 1:].nonzero()
        for prefixes in unfinished.split(max(1, _MOST_COMPLETIONS // completions)):
            if not len(prefixes):
                break
            rows, ends = prefixes.T
            given = captions[rows].where(torch.arange(length, device=device) <= ends[:, None], -1)
            # Offset past the positions, with which the caption's own draws folded its key.
            numbers = (
                length + ends[:, None] * completions + torch.arange(completions, device=device)
            )
            episodes = self._play(
                self._images[rows].repeat_interleave(completions),
                fold(self._keys[rows, None], numbers).flatten(),
                given.repeat_interleave(completions, dim=0),
            )
            values[rows, ends] = episodes.rewards().view(-1, completions).mean(dim=1)
        return values.view(self.captions.shape)

    def _play(
        self, images: Tensor, keys: Tensor, prefixes: Tensor | None = None
    ) -> CaptionEpisodes:
        episodes = CaptionEpisodes(images, self._reward, self._generator.max_length)
        play(self._generator, self._context, episodes, keys, prefixes)
        return episodes
