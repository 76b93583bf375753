"""The LSTM's tokens: words and the punctuation between them, spelled as the user typed them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, takewhile

import regex

from rlcap.data.tokenizer import Unit
from rlcap.data.vocabulary import END, SPECIAL_WORDS, UNKNOWN

_LETTER = r"[\p{L}\p{N}]\p{M}*"
_RUN = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
_WORD = {
    # "T-shirt", "isn't" and "3.50" are one word each, and so is an "'s" that is typed apart.
    "word": rf"{_RUN}(?:(?:[-'\u2019/&]|(?<=\d)[.,:](?=\d)){_RUN})*|(?<= )'(?:s|re|ve|ll|d|m)\b",
    "character": _LETTER,
}
_WORD_PATTERNS = {unit: regex.compile(f"({pattern})") for unit, pattern in _WORD.items()}
_JOINERS = {"word": " ", "character": ""}  # what stands between two words unless a token says more
_ALPHANUMERIC = regex.compile(_LETTER)
_MIN_SEPARATOR_COUNT = 2


def split_text(text: str, unit: Unit) -> list[str]:
    """Words and separators. `A dog, "Rex".` gives `A`, `dog`, `, "`, `Rex` and `".`.

    A separator is everything between two words. No token mixes the two kinds, so no text can be
    mistaken for a special token such as <end>.
    """
    text, joiner = unicodedata.normalize("NFC", " ".join(text.split())), _JOINERS[unit]
    return [part for part in _WORD_PATTERNS[unit].split(text) if part and part != joiner]


def choose_tokens(captions: Sequence[Sequence[str]], min_count: int) -> list[str]:
    """The vocabulary for some split captions, with the commonest tokens first.

    A word is in it if its spellings together occur `min_count` times. It then keeps its commonest
    spelling, and any other that occurs that often by itself.
    """
    counts = Counter(chain.from_iterable(captions))
    ranked = sorted(counts, key=lambda token: (-counts[token], token))
    spellings = defaultdict(list)
    for token in ranked:
        spellings[token.casefold()].append(token)

    def is_kept(token: str) -> bool:
        if not _is_word(token):
            return counts[token] >= min(min_count, _MIN_SEPARATOR_COUNT)
        group = spellings[token.casefold()]
        return (sum(counts[t] for t in group) if token == group[0] else counts[token]) >= min_count

    return [*SPECIAL_WORDS, *filter(is_kept, ranked)]


class SpellingTokenizer:
    """A rare spelling becomes a known one of the same word, and a rare separator is left out."""

    def __init__(self, tokens: Sequence[str], unit: Unit) -> None:
        self.tokens, self.unit = tokens, unit
        numbered = list(enumerate(tokens))[len(SPECIAL_WORDS) :]
        self._ids = {token: index for index, token in numbered}
        self._folded_ids = {token.casefold(): index for index, token in reversed(numbered)}
        self._word_starts = [index != END and _is_word(token) for index, token in enumerate(tokens)]

    def __len__(self) -> int:
        return len(self.tokens)

    def word_starts(self, unit: Unit) -> list[bool]:
        return self._word_starts

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.encode_split([split_text(text, self.unit) for text in texts])

    def encode_split(self, captions: Sequence[Sequence[str]]) -> list[list[int]]:
        """For captions that `split_text` has split already."""
        ids = {token: self._id(token) for token in set(chain.from_iterable(captions))}
        return [list(filter(None, map(ids.__getitem__, caption))) for caption in captions]

    def _id(self, token: str) -> int | None:
        known = self._ids.get(token) or self._folded_ids.get(token.casefold())
        return known or (UNKNOWN if _is_word(token) else None)

    def decode(self, captions: Sequence[Sequence[int]]) -> list[str]:
        return list(map(self._text, captions))

    def _text(self, caption: Sequence[int]) -> str:
        parts, after_word = [], False
        for index in takewhile(lambda index: index != END, caption):
            if after_word and self._word_starts[index]:
                parts.append(_JOINERS[self.unit])
            parts.append(self.tokens[index])
            after_word = self._word_starts[index]
        return "".join(parts).strip()


def _is_word(token: str) -> bool:
    return _ALPHANUMERIC.search(token) is not None
