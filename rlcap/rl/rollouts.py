"""Rollouts: captions that G samples in the environment, and Monte Carlo completions of them."""

import torch
from torch import Tensor

from rlcap.generators.interface import Generator, Step
from rlcap.generators.sampling import FREE, LogitsProcessor, generate, greedy
from rlcap.models.features import Features
from rlcap.models.tokens import token_mask
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.rng import fold_in
from rlcap_envs import CaptionEpisodes, Reward

_COMPLETIONS_PER_ROW = 4  # on a CPU, about this many completions share each row of G's batch


class RolloutSampler:
    """Samples from a frozen G, whose weights may be replaced in place between calls."""

    def __init__(self, generator: Generator, temperature: float = 1) -> None:
        self.generator = generator
        self._processor = None if temperature == 1 else lambda logits, _: logits.div_(temperature)
        self._sample = CudaGraphed(self._prefill_and_generate, generator.graphs_decoding)

    def roll_out(self, features: Features, reward: Reward, keys: Tensor, samples: int) -> Rollouts:
        """`samples` captions for each image, seeded by `keys` [B]. Valid until the next call."""
        prefilled, episodes, keys, log_probs = self._sample(
            *features, keys[:, None].expand(-1, samples)
        )
        episodes.reward = reward
        return Rollouts(self.generator, self._processor, prefilled, episodes, keys, log_probs)

    def _prefill_and_generate(
        self, vectors: Tensor, grids: Tensor, keys: Tensor
    ) -> tuple[Step, CaptionEpisodes, Tensor, Tensor]:
        keys = fold_in(keys, torch.arange(keys.shape[1], device=keys.device))
        prefilled = self.generator.prefill(Features(vectors, grids))
        probs = torch.ones(keys.numel(), self.generator.max_length, device=keys.device)
        episodes = generate(self.generator, prefilled, keys, processor=self._processor, probs=probs)
        return prefilled, episodes, keys, probs.log().where(token_mask(episodes.tokens), 0)


class Rollouts:
    """Sampled captions, and what the advantage estimators ask about them."""

    def __init__(
        self,
        generator: Generator,
        processor: LogitsProcessor | None,
        prefilled: Step,
        episodes: CaptionEpisodes,
        keys: Tensor,
        log_probs: Tensor,
    ) -> None:
        self._generator, self._prefilled, self._keys = generator, prefilled, keys
        self._episodes, self._processor = episodes, processor
        self.captions = episodes.tokens.unflatten(0, keys.shape)  # [B, K, T]
        self.log_probs = log_probs.view_as(self.captions)  # zero after a caption's end

    def rewards(self) -> Tensor:
        """Each caption's reward [B, K]."""
        return self._episodes.final_rewards().view_as(self._keys)

    def greedy_rewards(self) -> Tensor:
        """The reward of each image's greedy caption [B, 1]."""
        keys, reward = self._keys[:, :1], self._episodes.reward
        episodes = generate(self._generator, self._prefilled, keys, reward, processor=greedy)
        return episodes.final_rewards()[:, None]

    def prefix_values(self, completions: int, shortest: int = 1) -> Tensor:
        """The mean reward of `completions` completions of each prefix of `shortest` tokens or more.

        The shape is [B, K, T + 1 - shortest]. After a caption's end, the value is its own reward.
        """
        captions, images = self._episodes.tokens, self._episodes.images
        length, device = captions.shape[1], captions.device
        longest = int(token_mask(captions).sum(dim=1).max())
        lengths = torch.arange(shortest, longest + 1, device=device).repeat_interleave(completions)
        forced = torch.arange(length, device=device) < lengths[:, None]
        # The caption's own tokens used its key with the numbers below `length`.
        numbers = length + shortest * completions + torch.arange(len(lengths), device=device)
        sharing = 1 if self._generator.fixed_shapes else _COMPLETIONS_PER_ROW
        chunk_size, values = max(1, sharing * self._generator.rows_at_once() // len(lengths)), []
        for rows in torch.arange(len(captions), device=device).split(chunk_size):
            episodes = generate(
                self._generator,
                self._generator.select(self._prefilled, images[rows]),
                fold_in(self._keys.flatten()[rows, None], numbers),
                self._episodes.reward,
                captions[rows, None].where(forced, FREE).flatten(0, 1),
                self._processor,
            )
            episodes.images = images[rows][episodes.images]
            values.append(episodes.final_rewards().view(len(rows), -1, completions).mean(dim=2))
        columns = torch.arange(length + 1 - shortest, device=device).clamp(max=longest - shortest)
        return torch.cat(values)[:, columns].unflatten(0, self._keys.shape)
