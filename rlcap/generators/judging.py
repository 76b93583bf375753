"""What G's own samples and D say about candidate captions, for consensus and for confidence."""

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END, SPECIAL_WORDS, Vocabulary
from rlcap.generators.consensus import agreement
from rlcap.generators.interface import Generator, Step, Tokenizer
from rlcap.generators.words import WordConverter
from rlcap.models.discriminator import Discriminator
from rlcap.models.tokens import token_mask

SIGNAL_SAMPLES = 8

_RERANKING_WEIGHT = 0.07  # of a candidate's log-probability and of D's logit, beside its agreement
_STOP_WORDS = 12  # the commonest words, but at most a tenth of the vocabulary
_BEST_CIDER = 10


class Judge:
    """Its methods take each image's vector [B, F], captions [B, K, T] and samples [B, S, T]."""

    def __init__(
        self, tokenizer: Tokenizer, discriminator: Discriminator | None, vocabulary: Vocabulary
    ) -> None:
        self._discriminator = discriminator
        self._known_words = WordConverter(tokenizer, vocabulary)
        self._all_words = WordConverter(tokenizer, vocabulary, number_unknown=True)
        self._first_content_word = len(SPECIAL_WORDS) + min(_STOP_WORDS, len(vocabulary) // 10)

    def consensus_order(
        self, vectors: Tensor, captions: Tensor, scores: Tensor, samples: Tensor
    ) -> Tensor:
        """The captions' indices [B, K], the best first. `scores` [B, K] are from the search."""
        if self._discriminator:
            words = self._known_words(captions)
            scores = scores + _own_image(self._discriminator(words.flatten(0, 1), vectors))
        scores = self._agreement(captions, samples, 0) + _RERANKING_WEIGHT * scores
        return scores.sort(dim=1, descending=True, stable=True).indices

    def signals(
        self, vectors: Tensor, captions: Tensor, log_probs: Tensor, samples: Tensor
    ) -> np.ndarray:
        """[B, K, 3] from the captions' log-probabilities [B, K]. Higher is better in each.

        1. The geometric mean of the tokens' probabilities.
        2. The root of the agreement with the samples, from 0 to 1. It leaves out the commonest
           words, as CIDEr's idf does, since agreeing on "a man in a" says little.
        3. The term of D's logit that compares the caption with the image, or NaN if there is none.
        """
        probability = (log_probs / token_mask(captions).sum(dim=2)).exp()
        agreed = self._agreement(captions, samples[:, :SIGNAL_SAMPLES], self._first_content_word)
        match = torch.full_like(agreed, torch.nan)
        if (discriminator := self._discriminator) and discriminator.sees_image:
            words = self._known_words(captions).flatten(0, 1)
            wording = discriminator.wording(discriminator.encode(words))
            match = _own_image(discriminator(words, vectors) - wording)
        signals = probability, (agreed / _BEST_CIDER).sqrt(), match
        return torch.stack([each.double() for each in signals], dim=2).cpu().numpy()

    def _agreement(self, captions: Tensor, samples: Tensor, first_word: int) -> Tensor:
        words, count = self._all_words(torch.cat([captions, samples], dim=1)), captions.shape[1]
        if first_word:
            dropped = words < first_word
            order = dropped.sort(dim=2, stable=True).indices
            words = words.masked_fill(dropped, END).gather(2, order)
        return agreement(words[:, :count], words[:, count:])


def forced_log_probs(generator: Generator, prefilled: Step, captions: Tensor) -> Tensor:
    """G's log-probabilities [B, K] of captions [B, K, T]. Unlike training, it reuses a prefill."""
    rows, per_image = captions.flatten(0, 1), captions.shape[1]
    mask, total = token_mask(rows), torch.zeros(len(rows), device=rows.device)
    (logits, cache), own = prefilled, torch.arange(len(rows), device=rows.device)
    parents = own // per_image
    for position in range(int(mask.sum(dim=1).max())):
        if position:
            logits, cache = generator.step(cache, parents, rows[:, position - 1], per_image)
            parents = own
        picked = logits.float().log_softmax(dim=1)[parents, rows[:, position]]
        total += picked.where(mask[:, position], 0)
    return total.view(captions.shape[:2])


def _own_image(logits: Tensor) -> Tensor:
    """From every caption against every image [B * K, B], each against its own [B, K]."""
    return logits.unflatten(0, (logits.shape[1], -1)).diagonal(dim1=0, dim2=2).T
