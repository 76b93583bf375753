"""The ways in which G writes candidate captions for prefilled images, under some options."""

import math
from functools import cached_property, partial

import regex
import torch
from torch import Tensor

from rlcap.data.vocabulary import END, Vocabulary
from rlcap.generators.beam_search import beam_search
from rlcap.generators.house_rules import HouseRules
from rlcap.generators.interface import Generator, Step, token_texts
from rlcap.generators.options import DecodingOptions
from rlcap.generators.sampling import LogitsProcessor, generate, truncate
from rlcap.runtime.errors import UserError
from rlcap.runtime.rng import fold_in, make_key

_CONSENSUS_TEMPERATURE = 1.2  # above 1, since policy gradient makes G overconfident
_MAX_TOKENS_PER_WORD, _MAX_TOKENS = 4, 1024  # when `max_length` raises G's own limit
# An ending is natural if G gives it at least this share of its likeliest token's probability.
_NATURAL_ENDING = 0.05
_DIVERSITY = 2  # or a wide beam fills up with variants of one sentence that is too long
_PART_OF_A_WORD = regex.compile(r"[\p{L}\p{N}\p{M}\uFFFD]")  # U+FFFD is part of a character's bytes


class Writer:
    def __init__(
        self, generator: Generator, vocabulary: Vocabulary, options: DecodingOptions
    ) -> None:
        tokens_per_word = 1 if generator.tokenizer is vocabulary else _MAX_TOKENS_PER_WORD
        asked = min(tokens_per_word * (options.max_length or 0) + 1, _MAX_TOKENS)
        self.length = max(generator.max_length, asked)
        if options.min_length >= self.length:
            raise UserError(
                f"The model's captions end within {self.length - 1} words. "
                "Lower min_length, or set max_length above it."
            )
        self._generator, self._options, self._unit = generator, options, vocabulary.unit

    def search(
        self,
        prefilled: Step,
        keep: int,
        beam: int,
        rules: HouseRules | None = None,
        brevity: float = 0,
    ) -> tuple[Tensor, Tensor]:
        """Captions [B, keep, T] and their scores [B, keep], from beam search.

        With `rules`, a hypothesis is dropped as soon as its text breaks one, and ends only where G
        finds that natural. `brevity` then steers to varied hypotheses with room to finish: it
        is the handicap, as a log-probability, of one that has used up `max_characters`.
        """
        bonus = self._options.length_bonus

        def processor(log_probs: Tensor, written: Tensor) -> Tensor:
            if rules:
                self._ban_forced_endings(log_probs, written)
            if bonus:  # the search adds it for every token, and only words are to earn it
                log_probs[:, self._non_words] -= bonus
            return self._limit_length(log_probs, written)

        penalty = partial(self._penalty, rules, brevity) if rules else None
        diversity = _DIVERSITY if brevity else 0
        return beam_search(
            self._generator,
            prefilled,
            beam,
            processor,
            keep,
            bonus,
            self.length,
            penalty,
            diversity,
        )

    def without_bonus(self, captions: Tensor, scores: Tensor) -> Tensor:
        """The log-probabilities of captions to which `search` gave these scores."""
        bonus = self._options.length_bonus
        return scores - bonus * self._word_starts[captions].sum(dim=-1) if bonus else scores

    def sample(self, prefilled: Step, numbers: Tensor, draws: range, natural: bool) -> Tensor:
        """Captions [B, draws, T], each seeded by its image's number [B] and by its draw.

        With `natural`, they end only where G finds that natural.
        """
        options = self._options
        image_keys = fold_in(make_key("decoding", options.seed), numbers)
        offsets = torch.arange(draws.start, draws.stop, device=numbers.device)

        def processor(logits: Tensor, written: Tensor) -> Tensor:
            logits = self._limit_length(logits.float(), written)
            if natural:
                self._ban_forced_endings(logits, written)
            return truncate(logits / options.temperature, options.top_k, options.top_p)

        return self._generate(prefilled, fold_in(image_keys[:, None], offsets), processor)

    def consensus_samples(self, prefilled: Step, count: int) -> Tensor:
        """[B, count, T]. Fewer samples are the first ones of more, whatever the options."""
        # All images use the same keys, so a photo's samples do not depend on its position.
        numbers = torch.arange(count, device=prefilled.logits.device)
        keys = fold_in(make_key("consensus"), numbers).expand(len(prefilled.logits), -1)
        return self._generate(
            prefilled, keys, lambda logits, _: logits.div_(_CONSENSUS_TEMPERATURE)
        )

    def _generate(self, prefilled: Step, keys: Tensor, processor: LogitsProcessor) -> Tensor:
        episodes = generate(
            self._generator, prefilled, keys, processor=processor, max_length=self.length
        )
        return episodes.tokens.unflatten(0, keys.shape)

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

    def _penalty(self, rules: HouseRules, brevity: float, rows: Tensor) -> Tensor:
        texts = self._generator.tokenizer.decode(rows.tolist())
        lengths = torch.tensor([len(text) for text in texts], device=rows.device)
        allowed = torch.tensor(rules.allows(texts), dtype=torch.bool, device=rows.device)
        used = (
            lengths * ~torch.isin(rows[:, -1], self._endings) / (rules.max_characters or math.inf)
        )
        return (brevity * used).where(allowed, torch.inf)

    def _ban_forced_endings(self, scores: Tensor, written: Tensor) -> None:
        """Bans unlikely ends of a sentence ("runs in the.") and of a word ("paju" for "pajamas").

        Judging the end token alone would not do, since it is likely after any full stop.
        """
        tokens = self._endings_and_pieces if written.shape[1] else self._endings
        own, floor = scores[:, tokens], scores.amax(dim=1, keepdim=True) + math.log(_NATURAL_ENDING)
        scores[:, tokens] = own.masked_fill(own < floor, -torch.inf)

    @cached_property
    def _endings_and_pieces(self) -> Tensor:
        return torch.cat([self._endings, self._non_words]).unique()

    @cached_property
    def _endings(self) -> Tensor:
        """The end token, punctuation and spaces."""
        texts = token_texts(self._generator.tokenizer)
        ids = [index for index, text in enumerate(texts) if not _PART_OF_A_WORD.search(text)]
        return torch.tensor(ids, device=self._generator.device)

    @cached_property
    def _word_starts(self) -> Tensor:
        starts = self._generator.tokenizer.word_starts(self._unit)
        return torch.tensor(starts, device=self._generator.device)

    @cached_property
    def _non_words(self) -> Tensor:
        return (~self._word_starts).nonzero()[:, 0]
