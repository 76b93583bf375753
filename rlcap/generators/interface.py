"""What the rest of rlcap knows about a generator, G."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from rlcap.data.store import Dataset
from rlcap.data.tokenizer import Unit
from rlcap.models.features import Features
from rlcap.runtime.devices import copy_weights, has_fixed_shapes

_END_CHECK_INTERVAL = 4


class Tokenizer(Protocol):
    """Converts between text and a generator's token ids.

    Id 0 is the end token, which also pads. A tokenizer that numbers it otherwise must renumber.
    """

    def __len__(self) -> int: ...

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's ids, without the end token."""

    def decode(self, captions: Sequence[Sequence[int]]) -> list[str]:
        """The text of each row of ids, up to its end token."""

    def word_starts(self, unit: Unit) -> Sequence[bool]:
        """For each id, whether that token begins a new word, or a new character by that unit."""


def token_texts(tokenizer: Tokenizer) -> list[str]:
    """The text of each id on its own."""
    return tokenizer.decode([[index] for index in range(len(tokenizer))])


class Step(NamedTuple):
    """A batch of captions in progress, with one row for each."""

    logits: Tensor
    """[R, V] for the next token. V is padded to `softmax.BLOCK`, and banned tokens have -inf."""
    cache: Any
    """The generator's own state. Only that of a prefill can be continued more than once."""


class LogProbs(NamedTuple):
    """Each token's log-probability [B, K, T], and zero after a caption's end."""

    likelihood: Tensor
    """Under the whole vocabulary. Human captions are trained on this."""
    policy: Tensor
    """Under the distribution that is sampled: at the temperature, without the banned tokens."""


class Generator(nn.Module, ABC):
    """Decoding and rollouts call `prefill` and then `step`. Training calls `log_probs`."""

    tokenizer: Tokenizer
    max_length: int
    """The most tokens in a caption, including the end token."""
    graphs_training: bool
    """Whether `log_probs` and its gradient can be recorded as a CUDA graph."""
    graphs_decoding: bool
    """Whether a GPU decodes a batch as one CUDA graph, which always runs to `max_length`."""

    @abstractmethod
    def prefill(self, features: Features) -> Step:
        """Reads a batch of images. The result has one row for each, with an empty caption."""

    @abstractmethod
    def step(self, cache: Any, parents: Tensor | None, tokens: Tensor, rows_per_image: int) -> Step:
        """Row r of the result is row `parents[r]` of `cache` followed by `tokens[r]`.

        A parent may be used several times or not at all. With None, every row continues itself.
        No image may have more than `rows_per_image` rows. With `fixed_shapes`, each has exactly so
        many, next to each other and in the order of the images.
        """

    @abstractmethod
    def select(self, prefilled: Step, images: Tensor) -> Step:
        """The result of `prefill` for some of its images, in order to sample each many times."""

    @abstractmethod
    def log_probs(
        self,
        features: Features,
        captions: Tensor,
        keys: Tensor | None = None,
        temperature: float = 1,
    ) -> LogProbs:
        """Teacher forcing on each image's captions [B, K, T]. `keys` [B] seed any dropout."""

    @abstractmethod
    def trainable(self) -> dict[str, nn.Parameter]:
        """The weights that are trained, averaged, sent to actors, cached and saved."""

    @abstractmethod
    def constants(self) -> dict[str, Tensor]:
        """Tensors that are not trained, but are saved with the weights."""

    @abstractmethod
    def rows_at_once(self) -> int:
        """How many captions to write in one batch, which bounds the memory that it takes."""

    def fit_inputs(self, dataset: Dataset) -> None:
        """Lets a new generator set its constants from the dataset that it will train on."""

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        """Starts from the saved weights of a generator of the same kind and sizes."""
        self.load_weights(weights)

    def stop_training(self) -> None:
        """Tells a frozen generator that it will need no gradients. It may then fuse its layers."""

    def fix_weights(self) -> None:
        """As `stop_training`, if no other weights will be loaded either. It may then merge them."""

    def release_memory(self) -> None:
        """Lets a generator return freed memory to the system, after a large piece of work."""

    def backward_passes_at_once(self) -> int:
        """On how many parts of a training batch: see `runtime/halves.py`."""
        return 1

    def images_per_backward(self, captions: Tensor) -> int:
        """How many images of a training batch [B, K, T] fit in memory at once."""
        return len(captions)

    @property
    def fixed_shapes(self) -> bool:
        """Whether decoding keeps finished rows as padding, so that it can be a CUDA graph."""
        return has_fixed_shapes(self.device)

    def checks_for_the_end(self, position: int) -> bool:
        """With fixed shapes, whether decoding asks here if every row has finished.

        It asks only now and then, since the GPU is idle while the host catches up.
        """
        return (
            not self.graphs_decoding and position % _END_CHECK_INTERVAL == _END_CHECK_INTERVAL - 1
        )

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Sets the trainable weights in place. Other entries of `weights` are ignored."""
        trainable, device = self.trainable(), self.device
        copy_weights(trainable.values(), (weights[name].to(device) for name in trainable))
