"""G's captions as word ids. D, the CIDEr-D reward and consensus judge words, not G's own tokens."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.data.tokenizer import tokenize
from rlcap.data.vocabulary import END, SPECIAL_WORDS, UNKNOWN, Vocabulary
from rlcap.generators.interface import Tokenizer
from rlcap.generators.lstm.tokenizer import SpellingTokenizer
from rlcap.models.tokens import pad_captions


class WordConverter:
    """Turns G's captions [..., T] into ids of `vocabulary`, of the same shape.

    A word outside the vocabulary becomes the unknown token or, with `number_unknown`, gets a new id
    that is the same throughout one call. A caption that the length limit cut ends with the unknown
    token, so that it does not pass for a finished one.
    """

    def __init__(
        self, tokenizer: Tokenizer, vocabulary: Vocabulary, number_unknown: bool = False
    ) -> None:
        self._tokenizer, self._vocabulary = tokenizer, vocabulary
        self._number_unknown = number_unknown
        self._table: Tensor | None = None

    def __call__(self, captions: Tensor) -> Tensor:
        if isinstance(self._tokenizer, Vocabulary):  # G's tokens are the words already
            return captions
        rows = captions.flatten(0, -2)
        cut = (rows != END).all(dim=1)
        if isinstance(self._tokenizer, SpellingTokenizer):
            return self._look_up(self._tokenizer, rows, cut).view(captions.shape)
        words = self._number(self._tokenizer.decode(rows.tolist()))
        marked = [[*row, UNKNOWN] if c else row for row, c in zip(words, cut.tolist(), strict=True)]
        return pad_captions(marked, rows.shape[1]).view(captions.shape).to(captions.device)

    def _look_up(self, tokenizer: SpellingTokenizer, rows: Tensor, cut: Tensor) -> Tensor:
        """The LSTM's tokens are whole words, so a table can stand in for going through text."""
        if self._table is None:  # [V, most words in a token], padded with END
            words = [[], [UNKNOWN], *self._number(tokenizer.tokens[len(SPECIAL_WORDS) :])]
            self._table = pad_captions(words, max(map(len, words))).to(rows.device)
        ids = torch.column_stack([F.embedding(rows, self._table).flatten(1), cut * UNKNOWN])
        # Moves the words to the front. The padding and any overflow go to a spare last column.
        length, is_word = rows.shape[1], ids != END
        columns = (is_word.cumsum(dim=1) - 1).where(is_word, length).clamp(max=length)
        return rows.new_zeros(len(rows), length + 1).scatter_(1, columns, ids)[:, :-1].contiguous()

    def _number(self, texts: Sequence[str]) -> list[list[int]]:
        if not self._number_unknown:
            return self._vocabulary.encode(texts)
        known, new = (
            self._vocabulary.ids,
            defaultdict[str, int](count(len(self._vocabulary)).__next__),
        )
        rows = tokenize(texts, self._vocabulary.unit)
        return [[known.get(word) or new[word] for word in row] for row in rows]
