"""House rules for a caption's text: banned phrases, and a limit on its characters."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import regex

from rlcap.data.tokenizer import Unit
from rlcap.runtime.errors import UserError

MAX_PHRASES, MAX_PHRASE_LENGTH = 10_000, 200
MIN_CHARACTERS, MAX_CHARACTERS = 5, 100_000

# Letters that count as a word each. lb=SA is Thai, Lao, Khmer, Myanmar and their neighbours.
_SINGLE = {
    "word": r"[\p{L}&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{lb=SA}]]",
    "character": r"[\p{Lo}\p{Lm}]",  # all letters without case, so also Korean's
}
_WORD = {
    unit: regex.compile(
        rf"{single}\p{{M}}*|(?:[[\p{{L}}\p{{Nd}}]--{single}]\p{{M}}*)+|[\p{{S}}#%&@]", regex.V1
    )
    for unit, single in _SINGLE.items()
}
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.V1)
_APOSTROPHES = str.maketrans("\u02bc\u00b4`", "'''")  # Unicode calls these a letter or a symbol


class HouseRules:
    """Judges text, whatever tokens spelled it. It is false if there is no rule.

    A phrase is banned as whole words in any case, with any spaces or punctuation between them. So
    "man" also bans "Man's" and "man-made", but not "woman". In a script without spaces it is banned
    anywhere, and so is a phrase of nothing but punctuation. Characters are counted as by `len`.
    """

    def __init__(
        self, ban: Sequence[str] = (), max_characters: int | None = None, unit: Unit = "word"
    ) -> None:
        _check(ban, max_characters)
        self.max_characters, self._unit = max_characters, unit
        self._phrases, self._punctuation = _index(tuple(ban), unit)

    def __bool__(self) -> bool:
        return bool(self.max_characters or self._phrases or self._punctuation)

    def allows(self, texts: Sequence[str]) -> list[bool]:
        limit = self.max_characters
        return [not (limit and len(text) > limit) and not self._has_ban(text) for text in texts]

    def _has_ban(self, text: str) -> bool:
        if self._punctuation and any(map(_fold(text).__contains__, self._punctuation)):
            return True
        words = _words(text, self._unit) if self._phrases else ()
        return any(
            words[start : start + len(phrase)] == phrase
            for start, word in enumerate(words)
            for phrase in self._phrases.get(word, ())
        )


def _check(ban: Sequence[str], max_characters: int | None) -> None:
    if max_characters is not None and (
        not isinstance(max_characters, int)
        or not MIN_CHARACTERS <= max_characters <= MAX_CHARACTERS
    ):
        raise UserError(
            f"max_characters is {max_characters!r}. "
            f"Give a whole number from {MIN_CHARACTERS} to {MAX_CHARACTERS:,}."
        )
    if not isinstance(ban, list | tuple) or not all(isinstance(each, str) for each in ban):
        raise UserError('ban must be a list of phrases, such as ["image of", "man"].')
    if len(ban) > MAX_PHRASES:
        raise UserError(f"{len(ban):,} phrases are banned. Keep to {MAX_PHRASES:,} or fewer.")
    if len(longest := max(ban, key=len, default="")) > MAX_PHRASE_LENGTH:
        raise UserError(
            f"The banned phrase that starts with {longest[:40]!r} has over {MAX_PHRASE_LENGTH} "
            "characters. Shorten it, or ban each of its phrases separately."
        )


@lru_cache(maxsize=8)
def _index(ban: tuple[str, ...], unit: Unit) -> tuple[dict[str, list[tuple[str, ...]]], list[str]]:
    """The phrases' words by their first word, and the phrases that have no words."""
    phrases, punctuation = defaultdict(list), []
    for phrase in ban:
        if words := _words(phrase, unit):
            phrases[words[0]].append(words)
        elif marks := _fold(_INVISIBLE.sub("", phrase)).strip().strip("\u200b"):
            punctuation.append(marks)
        else:
            raise UserError(f"The banned phrase {phrase!r} is empty. Give it a word, or remove it.")
    return dict(phrases), punctuation


def _words(text: str, unit: Unit) -> tuple[str, ...]:
    """Words, numbers and symbols. Each is folded alone, or "Acme™" would become "acmetm"."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).translate(_APOSTROPHES)
    return tuple(map(_fold, _WORD[unit].findall(text)))


def _fold(text: str) -> str:
    """One form for every case and width. Turkish's dotted and dotless i become a plain one."""
    if text.isascii():
        return text.lower()
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return folded.replace("i\u0307", "i").replace("\u0131", "i")
