"""From image features to captions: beam search, sampling, or consensus, which combines them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END, Vocabulary
from rlcap.generators.beam_search import beam_search
from rlcap.generators.consensus import agreement
from rlcap.generators.interface import Generator, Step
from rlcap.generators.options import DecodingOptions
from rlcap.generators.sampling import generate, truncate
from rlcap.generators.words import WordConverter
from rlcap.models.discriminator import Discriminator
from rlcap.models.features import Features, StoredFeatures
from rlcap.models.tokens import pad_captions
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.errors import UserError
from rlcap.runtime.rng import fold_in, make_key

_CONSENSUS_CANDIDATES, _CONSENSUS_SAMPLES = 10, 48
_CONSENSUS_TEMPERATURE = 1.2  # above 1, since policy gradient makes G overconfident
_RERANKING_WEIGHT = 0.07  # of a candidate's log-probability and of D's logit, beside its agreement
_SAMPLES_PER_CAPTION = 4  # how many are drawn for each distinct caption that is asked for
_MAX_TOKENS_PER_WORD, _MAX_TOKENS = 4, 1024  # when `max_length` raises G's own limit


class Decoder:
    """Writes captions with a frozen G. In consensus, D reranks them if there is one.

    `vocabulary` holds the words that D reads.
    """

    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator | None,
        vocabulary: Vocabulary,
        options: DecodingOptions,
    ) -> None:
        tokens_per_word = 1 if generator.tokenizer is vocabulary else _MAX_TOKENS_PER_WORD
        asked = min(tokens_per_word * (options.max_length or 0) + 1, _MAX_TOKENS)
        self._length = max(generator.max_length, asked)
        if options.min_length >= self._length:
            raise UserError(
                f"The model's captions end within {self._length - 1} words. "
                "Lower min_length, or set max_length above it."
            )
        self._generator, self._discriminator, self._options = generator, discriminator, options
        self._unit = vocabulary.unit
        self._known_words = WordConverter(generator.tokenizer, vocabulary)
        self._all_words = WordConverter(generator.tokenizer, vocabulary, number_unknown=True)
        self._find_candidates = CudaGraphed(self._candidates, generator.supports_cuda_graphs)

    def caption(self, features: Features, first: int = 0) -> list[list[str]]:
        """Each image's distinct captions, the best first.

        `first` is the first image's place in the whole input, which seeds sampling.
        """
        return self._caption(torch.arange(len(features.vectors)), features.take, first)

    def describe(self, features: Features, first: int = 0) -> list[list[tuple[str, float]]]:
        """Each caption with its agreement with G's samples, from 0 to 1."""
        described = []
        for image, texts in enumerate(self.caption(features, first)):
            prefilled = self._generator.prefill(features.take(torch.tensor([image])))
            samples = self._consensus_samples(prefilled)
            rows = pad_captions(self._generator.tokenizer.encode(texts), self._length)
            words = self._all_words(torch.cat([rows[None].to(samples.device), samples], dim=1))
            scores = agreement(words[:, : len(texts)], words[:, len(texts) :])[0] / 10
            described.append(list(zip(texts, scores.tolist(), strict=True)))
        return described

    def caption_stored(self, features: StoredFeatures, images: np.ndarray) -> list[str]:
        """The best caption for each of some rows of a dataset."""
        return [texts[0] for texts in self._caption(torch.tensor(images), features.__getitem__, 0)]

    def _caption(
        self, images: Tensor, load: Callable[[Tensor], Features], first: int
    ) -> list[list[str]]:
        ranked: list[list[list[int]]] = []
        for batch in filter(len, images.split(self._images_at_once())):
            ranked += self.ranked_tokens(load(batch), first + len(ranked))
        # Different tokens can spell the same text.
        texts = (dict.fromkeys(self._generator.tokenizer.decode(rows)) for rows in ranked)
        return [list(distinct)[: self._options.count] for distinct in texts]

    @torch.no_grad()
    def ranked_tokens(self, features: Features, first: int = 0) -> list[list[list[int]]]:
        """For each image of one batch, its candidate captions as token ids, the best first."""
        numbers = first + torch.arange(len(features.vectors), device=features.vectors.device)
        captions, scores, *samples = self._find_candidates(*features, numbers)
        if samples:
            scores = self._consensus_scores(features.vectors, captions, scores, *samples)
            scores, order = scores.sort(dim=1, descending=True, stable=True)
            captions = captions.take_along_dim(order[..., None], dim=1)
        return [
            [row for row, keep in zip(rows, finished, strict=True) if keep] or rows[:1]
            for rows, finished in zip(captions.tolist(), scores.isfinite().tolist(), strict=True)
        ]

    def _images_at_once(self) -> int:
        options = self._options
        samples = {"sample": _SAMPLES_PER_CAPTION * options.count, "consensus": _CONSENSUS_SAMPLES}
        rows = max(samples.get(options.method, 1), options.beam, options.count)
        return max(1, self._generator.rows_at_once() // rows)

    def _candidates(self, vectors: Tensor, grids: Tensor, numbers: Tensor) -> tuple[Tensor, ...]:
        """Captions [B, K, T], their scores [B, K] and, in consensus, samples [B, S, T]."""
        prefilled, options = self._generator.prefill(Features(vectors, grids)), self._options
        match options.method:
            case "beam":
                return self._search(prefilled, options.count)
            case "sample":
                return self._sample(prefilled, numbers)
            case "consensus":
                keep = max(_CONSENSUS_CANDIDATES, options.beam, options.count)
                return *self._search(prefilled, keep), self._consensus_samples(prefilled)

    def _search(self, prefilled: Step, keep: int) -> tuple[Tensor, Tensor]:
        bonus = self._options.length_bonus

        def processor(log_probs: Tensor, written: Tensor) -> Tensor:
            if bonus:  # the search adds it for every token, and only words are to earn it
                log_probs[:, self._non_words] -= bonus
            return self._limit_length(log_probs, written)

        beam = max(self._options.beam, keep)
        return beam_search(self._generator, prefilled, beam, processor, keep, bonus, self._length)

    def _sample(self, prefilled: Step, numbers: Tensor) -> tuple[Tensor, Tensor]:
        options = self._options
        count = 1 if options.count == 1 else _SAMPLES_PER_CAPTION * options.count
        image_keys = fold_in(make_key("decoding", options.seed), numbers)
        keys = fold_in(image_keys[:, None], torch.arange(count, device=numbers.device))

        def processor(logits: Tensor, written: Tensor) -> Tensor:
            logits = self._limit_length(logits.float(), written) / options.temperature
            return truncate(logits, options.top_k, options.top_p)

        episodes = generate(
            self._generator, prefilled, keys, processor=processor, max_length=self._length
        )
        return episodes.tokens.unflatten(0, keys.shape), torch.zeros(keys.shape)

    def _consensus_samples(self, prefilled: Step) -> Tensor:
        # All images use the same keys, so a photo's caption does not depend on its position.
        numbers = torch.arange(_CONSENSUS_SAMPLES, device=prefilled.logits.device)
        keys = fold_in(make_key("consensus"), numbers).expand(len(prefilled.logits), -1)

        def processor(logits: Tensor, written: Tensor) -> Tensor:
            return logits.div_(_CONSENSUS_TEMPERATURE)

        episodes = generate(
            self._generator, prefilled, keys, processor=processor, max_length=self._length
        )
        return episodes.tokens.unflatten(0, keys.shape)

    def _consensus_scores(
        self, vectors: Tensor, candidates: Tensor, scores: Tensor, samples: Tensor
    ) -> Tensor:
        count = candidates.shape[1]
        if self._discriminator:
            words = self._known_words(candidates).flatten(0, 1)
            logits = self._discriminator(words, vectors).unflatten(0, scores.shape)  # [B, K, B]
            scores = scores + logits.diagonal(dim1=0, dim2=2).T
        words = self._all_words(torch.cat([candidates, samples], dim=1))
        return agreement(words[:, :count], words[:, count:]) + _RERANKING_WEIGHT * scores

    def _limit_length(self, scores: Tensor, written: Tensor) -> Tensor:
        """Bans the end token before `min_length` words, and any new word after `max_length`."""
        shortest, longest = self._options.min_length, self._options.max_length
        if not written.shape[1]:
            scores[:, END] = -torch.inf
        elif shortest > 1 or longest:
            words = 1 + self._word_starts[written[:, 1:]].sum(dim=1)
            scores[:, END].masked_fill_(words < shortest, -torch.inf)
            if longest:
                banned = (words >= longest)[:, None] & self._word_starts
                scores[:, : banned.shape[1]].masked_fill_(banned, -torch.inf)
        return scores

    @cached_property
    def _word_starts(self) -> Tensor:
        starts = self._generator.tokenizer.word_starts(self._unit)
        return torch.tensor(starts, device=self._generator.device)

    @cached_property
    def _non_words(self) -> Tensor:
        return (~self._word_starts).nonzero()[:, 0]
