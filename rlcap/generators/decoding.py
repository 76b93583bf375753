"""The ways to turn G into captions: beam search, sampling, and consensus between the two."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.generators.beam_search import beam_search
from rlcap.generators.consensus import agreement
from rlcap.generators.lstm.generator import Context, Generator
from rlcap.generators.sampling import play
from rlcap.models.discriminator import Discriminator
from rlcap.models.features import Features, StoredFeatures
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.devices import rows_at_once
from rlcap.runtime.errors import UserError
from rlcap.runtime.rng import fold_in, make_key

Method = Literal["beam", "sample", "consensus"]

_MOST = 100  # the widest beam, and the most captions for a photo
_CANDIDATES, _SAMPLES = 10, 48  # of consensus
_SPREAD = 1.2  # the samples' temperature, since policy gradient leaves G surer than it should be
_RERANKING = 0.07  # weight of a candidate's log-probability, and of D's logit, beside its agreement
_TRIES = 4  # samples drawn for each distinct caption that is asked for
_OF_SAMPLING = {"temperature", "top_k", "top_p", "seed"}


@dataclass(frozen=True)
class Decoding:
    method: Method = "beam"
    beam: int = 3
    length_bonus: float = 0
    """Added to a caption's log-probability for each word, in beam search and consensus."""
    min_length: int = 1
    max_length: int | None = None
    """In words. G's own limit holds as well."""
    temperature: float = 1
    top_k: int | None = None
    top_p: float = 1
    seed: int = 0
    count: int = 1
    """Distinct captions for each image. There are fewer if no more are found."""

    def __post_init__(self) -> None:
        rules = {
            f"method is one of {', '.join(get_args(Method))}": self.method in get_args(Method),
            f"beam is from 1 to {_MOST}": 1 <= self.beam <= _MOST,
            f"count is from 1 to {_MOST}": 1 <= self.count <= _MOST,
            "length_bonus is from -10 to 10": -10 <= self.length_bonus <= 10,
            "min_length is at least 1": self.min_length >= 1,
            "max_length is at least min_length": self.max_length is None
            or self.max_length >= self.min_length,
            "temperature is from 0.01 to 100": 0.01 <= self.temperature <= 100,
            "top_k is at least 1": self.top_k is None or self.top_k >= 1,
            "top_p is above 0 and at most 1": 0 < self.top_p <= 1,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UserError(f"Cannot decode so: {', and '.join(broken)}.")

    def changed(self, **options: Any) -> "Decoding":
        """With a user's options, where they are not None. They imply the method they belong to."""
        given = {name: value for name, value in options.items() if value is not None}
        if unknown := given.keys() - (known := [field.name for field in fields(self)]):
            raise UserError(f"There is no option {min(unknown)}. Decoding has {', '.join(known)}.")
        sampling = sorted(_OF_SAMPLING & given.keys())
        implied = "sample" if sampling else "beam" if "beam" in given else self.method
        method = given.setdefault("method", implied)
        idle = ["beam", "length_bonus"] if method == "sample" else sampling
        if unused := [name for name in idle if name in given]:
            raise UserError(f"{unused[0]} does nothing in {method} decoding. Leave it out.")
        return replace(self, **given)


class Decoder:
    """A frozen G, and the D that reranks in consensus if there is one."""

    def __init__(
        self, generator: Generator, discriminator: Discriminator | None, decoding: Decoding
    ) -> None:
        if decoding.min_length >= generator.max_length:
            raise UserError(
                f"The model's captions end within {generator.max_length - 1} words. "
                "Lower min_length."
            )
        self._generator, self._discriminator, self._options = generator, discriminator, decoding
        self._seen = 0  # images so far, which gives each its own samples
        self._propose = CudaGraphed(self._see_and_propose)

    def decode_stored(self, features: StoredFeatures, images: np.ndarray) -> list[list[list[int]]]:
        return self._decode(torch.tensor(images), features.__getitem__, features.device)

    def decode(self, features: Features) -> list[list[list[int]]]:
        """Each image's distinct captions as ids, the best first."""
        return self._decode(
            torch.arange(len(features.vectors)), features.take, features.vectors.device
        )

    @torch.no_grad()
    def _decode(
        self, images: Tensor, fetch: Callable[[Tensor], Features], device: torch.device
    ) -> list[list[list[int]]]:
        found = []
        for batch in filter(len, images.split(self._images_at_once(device))):
            numbers = torch.arange(self._seen, self._seen + len(batch), device=device)
            self._seen += len(batch)
            captions, scores, *samples = self._propose(*fetch(batch), numbers)
            if samples:
                scores = agreement(captions, *samples) + _RERANKING * scores
                scores, order = scores.sort(dim=1, descending=True, stable=True)
                captions = captions.take_along_dim(order[..., None], dim=1)
            for rows, usable in zip(captions.tolist(), scores.isfinite().tolist(), strict=True):
                kept = [tuple(row) for row, keep in zip(rows, usable, strict=True) if keep]
                distinct = list(dict.fromkeys(kept or [tuple(rows[0])]))
                found.append([list(row) for row in distinct[: self._options.count]])
        return found

    def _see_and_propose(
        self, vectors: Tensor, grids: Tensor, numbers: Tensor
    ) -> tuple[Tensor, ...]:
        """Captions [B, K, T], their scores and, in consensus, the samples to agree with."""
        context = self._generator.see(Features(vectors, grids))
        match self._options.method:
            case "beam":
                return self._search(context, self._options.count)
            case "sample":
                return self._sample(context, numbers)
            case "consensus":
                return self._search_and_sample(context, vectors)

    def _images_at_once(self, device: torch.device) -> int:
        options = self._options
        rows = {"sample": _TRIES * options.count, "consensus": _SAMPLES}.get(options.method, 1)
        return max(1, rows_at_once(device) // max(rows, options.beam, options.count))

    def _search(self, context: Context, keep: int) -> tuple[Tensor, Tensor]:
        bonus = self._options.length_bonus

        def reshape(logprobs: Tensor, position: int) -> Tensor:
            logprobs[:, END] -= bonus
            return self._limit_length(logprobs, position)

        beam = max(self._options.beam, keep)
        return beam_search(self._generator, context, beam, reshape, keep, bonus)

    def _sample(self, context: Context, images: Tensor) -> tuple[Tensor, Tensor]:
        options, device = self._options, images.device
        tries = torch.arange(1 if options.count == 1 else _TRIES * options.count, device=device)
        keys = fold_in(fold_in(make_key("decoding", options.seed), images)[:, None], tries)

        def reshape(logits: Tensor, position: int) -> Tensor:
            logits = self._limit_length(logits.float(), position) / options.temperature
            return truncate(logits, options.top_k, options.top_p)

        episodes = play(self._generator, context, keys, reshape=reshape)
        return episodes.tokens.unflatten(0, keys.shape), torch.zeros(keys.shape)

    def _search_and_sample(self, context: Context, vectors: Tensor) -> tuple[Tensor, ...]:
        keep = max(_CANDIDATES, self._options.beam, self._options.count)
        candidates, scores = self._search(context, keep)
        # The same keys for every image, so that a photo's caption is the same wherever it comes.
        keys = fold_in(make_key("consensus"), torch.arange(_SAMPLES, device=vectors.device))
        keys = keys.expand(len(vectors), -1)
        samples = play(self._generator, context, keys, reshape=lambda x, _: x.div_(_SPREAD)).tokens
        if self._discriminator:
            logits = self._discriminator(candidates.flatten(0, 1), vectors)
            scores = scores + logits.unflatten(0, scores.shape).diagonal(dim1=0, dim2=2).T
        return candidates, scores, samples.unflatten(0, (-1, _SAMPLES))

    def _limit_length(self, scores: Tensor, position: int) -> Tensor:
        if position < self._options.min_length:
            scores[:, END] = -torch.inf
        elif position == self._options.max_length:
            scores[:, END + 1 :] = -torch.inf
        return scores


def truncate(logits: Tensor, top_k: int | None, top_p: float) -> Tensor:
    """Bans all but the `top_k` likeliest words, then all but the fewest that hold `top_p`."""
    if top_k is None and top_p == 1:
        return logits
    values, words = logits.topk(min(top_k or logits.shape[1], logits.shape[1]))
    chances = values.softmax(dim=1)
    values[chances.cumsum(dim=1) - chances >= top_p] = -torch.inf
    return torch.full_like(logits, -torch.inf).scatter_(1, words, values)
