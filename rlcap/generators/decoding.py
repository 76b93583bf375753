"""From image features to captions: beam search, reranking, sampling, or consensus.

Under house rules, an image is first decoded as if there were none. It is decoded again only if its
caption breaks one.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END, Vocabulary
from rlcap.generators.confidence import PRIOR, ConfidenceFit
from rlcap.generators.house_rules import HouseRules
from rlcap.generators.interface import Generator, Step
from rlcap.generators.judging import SIGNAL_SAMPLES, Judge, forced_log_probs
from rlcap.generators.options import DecodingOptions
from rlcap.generators.reranking import TextEncoder, match_order
from rlcap.generators.writer import Writer
from rlcap.models.discriminator import Discriminator
from rlcap.models.features import Features, StoredFeatures
from rlcap.models.tokens import pad_captions
from rlcap.runtime.cuda_graphs import CudaGraphed

_SAMPLES_PER_CAPTION = 4  # how many are drawn for each distinct caption that is asked for
_RETRY_SAMPLES = 16
_RETRY_SEARCHES = ((6, 0), (16, 8), (64, 20))  # each one's beam and brevity


class _Candidate(NamedTuple):
    tokens: list[int]
    score: float
    """From the search, before any reranking. It is -inf if unfinished, and 0 for a sample."""


class _Batch(NamedTuple):
    vectors: Tensor  # [B, F]
    numbers: Tensor  # [B] each image's place in the whole input
    prefilled: Step
    samples: Tensor | None  # [B, S, T], in consensus
    embeddings: Tensor | None  # [B, D], in reranking

    def take(self, images: Tensor, prefilled: Step) -> _Batch:
        optional = (x if x is None else x[images] for x in (self.samples, self.embeddings))
        return _Batch(self.vectors[images], self.numbers[images], prefilled, *optional)


class Decoder:
    """Writes captions with a frozen G. Consensus also asks D, if there is one.

    `vocabulary` holds the words that D reads. Reranking needs `text_encoder`, and the images'
    `embeddings` [I, D]. `first` is the place of a call's first image in the whole input, which
    seeds sampling. An image for which no caption keeps to the house rules has an empty list or, in
    the methods for stored features, an empty caption.
    """

    def __init__(
        self,
        generator: Generator,
        discriminator: Discriminator | None,
        vocabulary: Vocabulary,
        options: DecodingOptions,
        text_encoder: TextEncoder | None = None,
    ) -> None:
        self._generator, self._options, self._text_encoder = generator, options, text_encoder
        self._writer = Writer(generator, vocabulary, options)
        self._judge = Judge(generator.tokenizer, discriminator, vocabulary)
        self._rules = HouseRules(options.ban, options.max_characters, vocabulary.unit)
        self._graphed_write = CudaGraphed(self._write, generator.graphs_decoding)
        self._keep = {  # candidates for each image
            "beam": options.count,
            "rerank": max(options.beam, options.count),
            "sample": 1 if options.count == 1 else _SAMPLES_PER_CAPTION * options.count,
            "consensus": max(options.candidates, options.beam, options.count),
        }[options.method]
        self._beam = max(options.beam, self._keep)

    def caption(
        self, features: Features, first: int = 0, embeddings: np.ndarray | None = None
    ) -> list[list[str]]:
        """Each image's distinct captions, the best first."""
        images = torch.arange(len(features.vectors))
        batches = self._decode_all(images, features.take, embeddings, first)
        return [list(own) for _, found in batches for own in found]

    def caption_stored(
        self, features: StoredFeatures, images: np.ndarray, embeddings: np.ndarray | None = None
    ) -> list[str]:
        """The best caption for each of some rows of a dataset."""
        batches = self._decode_all(torch.tensor(images), features.__getitem__, embeddings)
        return [next(iter(own), "") for _, found in batches for own in found]

    def describe(
        self,
        features: Features,
        first: int = 0,
        fit: ConfidenceFit | None = None,
        embeddings: np.ndarray | None = None,
    ) -> list[list[tuple[str, float]]]:
        """As `caption`, with each caption's confidence. `fit` is the model's, if it has one."""
        images, described = torch.arange(len(features.vectors)), []
        batches = self._decode_all(images, features.take, embeddings, first, SIGNAL_SAMPLES)
        for batch, found in batches:
            values = self._confidences(batch, found, fit).tolist()
            described += [
                list(zip(*each, strict=False)) for each in zip(found, values, strict=True)
            ]
        return described

    def describe_stored(
        self,
        features: StoredFeatures,
        images: np.ndarray,
        fit: ConfidenceFit | None = None,
        embeddings: np.ndarray | None = None,
    ) -> tuple[list[str], np.ndarray]:
        """As `caption_stored`, with the confidences [I]. An empty caption's is 0."""
        return self._rate_stored(features, images, embeddings, partial(self._confidences, fit=fit))

    def signals_stored(
        self, features: StoredFeatures, images: np.ndarray, embeddings: np.ndarray | None = None
    ) -> tuple[list[str], np.ndarray]:
        """As `caption_stored`, with the signals [I, 3] that `fit_confidence` takes."""
        texts, signals = self._rate_stored(features, images, embeddings, self._signals)
        return texts, signals.reshape(-1, len(PRIOR.weights))  # also for no images

    @torch.no_grad()
    def ranked_tokens(self, features: Features, first: int = 0) -> list[list[list[int]]]:
        """For each image of one batch, its candidate captions as token ids, the best first."""
        return [[each.tokens for each in own] for own in self._decode(features, None, first)[1]]

    def _rate_stored(
        self,
        features: StoredFeatures,
        images: np.ndarray,
        embeddings: np.ndarray | None,
        rate: Callable[..., np.ndarray],
    ) -> tuple[list[str], np.ndarray]:
        texts, values, load = [], list[np.ndarray](), features.__getitem__
        batches = self._decode_all(torch.tensor(images), load, embeddings, 0, SIGNAL_SAMPLES)
        for batch, found in batches:
            texts += [next(iter(own), "") for own in found]
            values.extend(rate(batch, found)[:, 0])
        return texts, np.array(values)

    def _decode_all(
        self,
        images: Tensor,
        load: Callable[[Tensor], Features],
        embeddings: np.ndarray | None,
        first: int = 0,
        samples: int = 0,
    ) -> Iterator[tuple[_Batch, list[dict[str, _Candidate]]]]:
        """In batches that leave room for `samples`. Each is valid until the next is asked for."""
        rows = self._options.samples if self._options.method == "consensus" else samples
        size = self._images_at_once(max(rows, self._beam))
        for start in range(0, len(images), size):
            part = slice(start, start + size)
            own_embeddings = None if embeddings is None else embeddings[part]
            batch, ranked = self._decode(load(images[part]), own_embeddings, first + start)
            yield batch, [self._distinct(own) for own in ranked]

    def _images_at_once(self, rows_per_image: int) -> int:
        return max(1, self._generator.rows_at_once() // rows_per_image)

    def _distinct(self, candidates: Sequence[_Candidate]) -> dict[str, _Candidate]:
        """The first `count` texts. Different tokens can spell the same text."""
        texts = self._generator.tokenizer.decode([each.tokens for each in candidates])
        found: dict[str, _Candidate] = {}
        for text, candidate in zip(texts, candidates, strict=True):
            if text not in found and len(found) < self._options.count:
                found[text] = candidate
        return found

    @torch.no_grad()
    def _decode(
        self, features: Features, embeddings: np.ndarray | None, first: int
    ) -> tuple[_Batch, list[list[_Candidate]]]:
        device = features.vectors.device
        numbers = first + torch.arange(len(features.vectors), device=device)
        captions, scores, prefilled, samples = self._graphed_write(*features, numbers)
        embedded = None if embeddings is None else torch.tensor(embeddings, device=device)
        batch = _Batch(features.vectors, numbers, prefilled, samples, embedded)
        ranked = self._rank(batch, captions, scores)
        return batch, self._keep_to_rules(batch, ranked) if self._rules else ranked

    def _write(
        self, vectors: Tensor, grids: Tensor, numbers: Tensor
    ) -> tuple[Tensor, Tensor, Step, Tensor | None]:
        """Captions [B, K, T], their scores [B, K], the prefill and, in consensus, samples."""
        prefilled, samples = self._generator.prefill(Features(vectors, grids)), None
        if self._options.method == "sample":
            captions = self._writer.sample(prefilled, numbers, range(self._keep), natural=False)
            return captions, torch.zeros(captions.shape[:2]), prefilled, None
        if self._options.method == "consensus":
            samples = self._writer.consensus_samples(prefilled, self._options.samples)
        return *self._writer.search(prefilled, self._keep, self._beam), prefilled, samples

    def _rank(self, batch: _Batch, captions: Tensor, scores: Tensor) -> list[list[_Candidate]]:
        """Each image's finished candidates, the best first, or else an unfinished one."""
        if (order := self._order(batch, captions, scores)) is not None:
            captions, scores = captions.take_along_dim(order[..., None], 1), scores.gather(1, order)
        pairs = zip(captions.tolist(), scores.tolist(), strict=True)
        found = (list(map(_Candidate, *pair, strict=True)) for pair in pairs)
        return [[each for each in own if each.score > -np.inf] or own[:1] for own in found]

    def _order(self, batch: _Batch, captions: Tensor, scores: Tensor) -> Tensor | None:
        """The captions' indices [B, K], the best first. None leaves them as they were found."""
        if batch.samples is not None:
            return self._judge.consensus_order(batch.vectors, captions, scores, batch.samples)
        if self._options.method != "rerank":
            return None
        assert self._text_encoder
        assert batch.embeddings is not None
        tokenizer, log_probs = (
            self._generator.tokenizer,
            self._writer.without_bonus(captions, scores),
        )
        return match_order(self._text_encoder, tokenizer, batch.embeddings, captions, log_probs)

    def _keep_to_rules(
        self, batch: _Batch, ranked: list[list[_Candidate]]
    ) -> list[list[_Candidate]]:
        chosen = [list(self._distinct(own).values()) for own in ranked]
        kept = [self._within_rules(own) for own in chosen]
        pending = [image for image, own in enumerate(chosen) if len(kept[image]) < len(own)]
        for write, width in self._retries():
            images = torch.tensor(pending, dtype=torch.int64, device=batch.numbers.device)
            for some in filter(len, images.split(self._images_at_once(width))):
                part = batch.take(some, self._generator.select(batch.prefilled, some))
                found = self._rank(part, *write(part, width))
                for image, own in zip(some.tolist(), found, strict=True):
                    kept[image] += self._within_rules(own)
            pending = [image for image in pending if not kept[image]]
        return kept

    def _retries(self) -> Iterator[tuple[Callable[[_Batch, int], tuple[Tensor, Tensor]], int]]:
        """Ways to write captions again, the cheapest first, and the rows that an image takes."""
        if self._options.method == "sample":
            yield self._resample, max(_RETRY_SAMPLES, self._keep)
        for beam, brevity in _RETRY_SEARCHES:
            yield partial(self._search_again, brevity), max(beam, self._beam)

    def _resample(self, batch: _Batch, count: int) -> tuple[Tensor, Tensor]:
        draws = range(self._keep, self._keep + count)
        captions = self._writer.sample(batch.prefilled, batch.numbers, draws, natural=True)
        return captions, torch.zeros(captions.shape[:2])

    def _search_again(self, brevity: float, batch: _Batch, beam: int) -> tuple[Tensor, Tensor]:
        return self._writer.search(batch.prefilled, self._keep, beam, self._rules, brevity)

    def _within_rules(self, candidates: list[_Candidate]) -> list[_Candidate]:
        """Under a limit on characters, a caption that reached G's own limit does not count."""
        if self._rules.max_characters:
            candidates = [each for each in candidates if END in each.tokens]
        texts = self._generator.tokenizer.decode([each.tokens for each in candidates])
        verdicts = zip(texts, self._rules.allows(texts), strict=True)
        return list(compress(candidates, map(all, verdicts)))

    def _confidences(
        self, batch: _Batch, found: list[dict[str, _Candidate]], fit: ConfidenceFit | None
    ) -> np.ndarray:
        return (fit or PRIOR)(self._signals(batch, found), batch.vectors.float().cpu().numpy())

    @torch.no_grad()
    def _signals(self, batch: _Batch, found: list[dict[str, _Candidate]]) -> np.ndarray:
        """[B, K, 3], and NaN where an image has fewer than K captions."""
        sizes, device = np.array([len(own) for own in found]), batch.numbers.device
        shape, blank = (len(found), max(1, int(sizes.max()))), _Candidate([END], 0)
        rows = [e for own in found for e in [*own.values(), *[blank] * (shape[1] - len(own))]]
        captions = pad_captions([row.tokens for row in rows], self._writer.length)
        captions = captions.unflatten(0, shape).to(device)
        scores = torch.tensor([row.score for row in rows], device=device).view(shape)
        if self._options.method != "sample" and scores.isfinite().all():
            log_probs = self._writer.without_bonus(captions, scores)
        else:
            log_probs = forced_log_probs(self._generator, batch.prefilled, captions)
        if (samples := batch.samples) is None:
            samples = self._writer.consensus_samples(batch.prefilled, SIGNAL_SAMPLES)
        signals = self._judge.signals(batch.vectors, captions, log_probs, samples)
        signals[np.arange(shape[1]) >= sizes[:, None]] = np.nan
        return signals
