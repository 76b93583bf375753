"""Episodes that G plays in the environment: whole captions, and completions of their prefixes."""

import torch
from torch import Tensor

from rlcap.generators.lstm.generator import Context, Generator
from rlcap.generators.sampling import FREE, greedy, play
from rlcap.models.features import Features
from rlcap.models.tokens import token_mask
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.devices import has_fixed_shapes, rows_at_once
from rlcap.runtime.rng import fold_in
from rlcap_envs import CaptionEpisodes, Reward

_EPISODES_TO_A_NODE = 4  # about as many completions follow each prefix of the tree


class RolloutSampler:
    """A frozen G. Its weights may be replaced in place."""

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        self._sample = CudaGraphed(self._see_and_play)

    def roll_out(
        self, features: Features, reward: Reward, keys: Tensor, samples: int
    ) -> "Rollouts":
        """`samples` captions for each image. `keys` [B] decide every draw.

        The result is valid until the next call.
        """
        context, episodes, keys = self._sample(*features, keys[:, None].expand(-1, samples))
        episodes.reward = reward
        return Rollouts(self.generator, context, episodes, keys)

    @torch.no_grad()
    def _see_and_play(
        self, vectors: Tensor, grids: Tensor, keys: Tensor
    ) -> tuple[Context, CaptionEpisodes, Tensor]:
        keys = fold_in(keys, torch.arange(keys.shape[1], device=keys.device))
        context = self.generator.see(Features(vectors, grids))
        return context, play(self.generator, context, keys), keys


class Rollouts:
    def __init__(
        self, generator: Generator, context: Context, episodes: CaptionEpisodes, keys: Tensor
    ) -> None:
        self._generator, self._context, self._keys = generator, context, keys
        self._episodes = episodes
        self.captions = episodes.tokens.unflatten(0, keys.shape)  # [B, K, T]

    def rewards(self) -> Tensor:
        """Each caption's reward [B, K]."""
        return self._episodes.rewards().view_as(self._keys)

    def greedy_rewards(self) -> Tensor:
        """The reward of each image's greedy caption [B, 1]."""
        keys, reward = self._keys[:, :1], self._episodes.reward
        return play(self._generator, self._context, keys, reward, reshape=greedy).rewards()[:, None]

    def prefix_values(self, completions: int, shortest: int = 1) -> Tensor:
        """The mean reward of `completions` continuations of each prefix, from `shortest` tokens on.

        It is [B, K, T + 1 - shortest]. Past a caption's end, it is the caption's own reward.
        """
        captions, images = self._episodes.tokens, self._episodes.images
        length, device = captions.shape[1], captions.device
        longest = int(token_mask(captions).sum(dim=1).max())
        lengths = torch.arange(shortest, longest + 1, device=device).repeat_interleave(completions)
        given = torch.arange(length, device=device) < lengths[:, None]
        # Offset past the positions, with which the caption's own draws folded its key.
        numbers = length + shortest * completions + torch.arange(len(lengths), device=device)
        sharing = 1 if has_fixed_shapes(device) else _EPISODES_TO_A_NODE
        size = max(1, sharing * rows_at_once(device) // len(lengths))
        context, values = self._generator.tabulate(self._context), []
        for rows in torch.arange(len(captions), device=device).split(size):
            episodes = play(
                self._generator,
                context.take(images[rows]),
                fold_in(self._keys.flatten()[rows, None], numbers),
                self._episodes.reward,
                captions[rows, None].where(given, FREE).flatten(0, 1),
            )
            episodes.images = images[rows][episodes.images]
            values.append(episodes.rewards().view(len(rows), -1, completions).mean(dim=2))
        places = torch.arange(length + 1 - shortest, device=device).clamp(max=longest - shortest)
        return torch.cat(values)[:, places].unflatten(0, self._keys.shape)
