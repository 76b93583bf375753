"""The rules of the environment, for any number of episodes at once. Needs only torch."""

from collections.abc import Callable

import torch
from torch import Tensor

Reward = Callable[[Tensor, Tensor], Tensor]
"""Maps image numbers [R] and finished captions [R, T] to rewards [R].

A caption is padded with the end token. One that reached the length limit may have none.
"""


class CaptionEpisodes:
    """A batch of captions being written.

    The state of an episode is an image and a prefix, and an action is the next token. An episode
    ends at the end token or at `max_length` tokens, and its only reward comes then.
    """

    def __init__(self, images: Tensor, reward: Reward, max_length: int, end_token: int = 0) -> None:
        self.reward, self.max_length, self.end_token = reward, max_length, end_token
        self.images = images.clone()  # [R]
        self.tokens = images.new_full((len(images), max_length), end_token)  # [R, T]
        self.lengths = torch.zeros_like(images)  # [R], counting the end token
        self.done = torch.zeros_like(images, dtype=torch.bool)  # [R]
        self._numbers = torch.arange(len(images), device=images.device)

    def step(self, rows: Tensor | slice, actions: Tensor) -> Tensor:
        """Appends one token to each of some episodes. True where the episode is then over.

        A finished episode ignores its action, so a batch can keep its shape to the end.
        """
        running = ~self.done[rows]
        lengths = self.lengths[rows] + running
        last = self._numbers[rows], lengths - 1
        actions = torch.where(running, actions, self.tokens[last])
        ended = (actions == self.end_token) | (lengths == self.max_length)
        self.tokens[last] = actions
        self.lengths[rows] = lengths
        self.done[rows] = ended
        return ended

    def rewards(self) -> Tensor:
        """What each episode has earned [R], from one call of the reward. Unfinished ones get 0."""
        rewards = torch.zeros(len(self.images), device=self.images.device)
        if len(done := self.done.nonzero()[:, 0]):
            rewards[done] = self.reward(self.images[done], self.tokens[done]).to(rewards)
        return rewards

    def final_rewards(self) -> Tensor:
        """`rewards` when every episode has ended. It does not wait for a GPU to tell which have."""
        return self.reward(self.images, self.tokens).to(self.images.device, torch.float32)

    def restart(self, rows: Tensor, images: Tensor) -> None:
        """Starts some episodes again, with an empty prefix and a new image."""
        self.images[rows] = images
        self.tokens[rows] = self.end_token
        self.lengths[rows] = 0
        self.done[rows] = False
