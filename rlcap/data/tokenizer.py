"""The one tokenizer of training, reward and scoring."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal

from rlcap.data.alphabet import ALPHANUMERIC, MARK, shape
from rlcap.data.treebank import BRACKETS, READS_PAST_SPACE, treebank_tokens
from rlcap.runtime.errors import UserError

Unit = Literal["word", "character"]

# Some rules read to the end of the text from each position, so their time grows with its square.
MAX_CHARACTERS = 5_000

_CHARACTER = re.compile(f"{ALPHANUMERIC}{MARK}*")

# A junction of two tokens, with a space between them, that people write without the space.
_WRITTEN_TOGETHER = re.compile(
    r".* (?:n't|'(?:[smd]|re|ve|ll)|[])}])|(?:[([{$#]|[ldjy]') .*|\d\S* %"
    r"|(?:gon|wan) na|got ta|(?:lem|gim) me|'t (?:is|was)"
)

# Captions repeat their words, so the rules run once for each spelling.
_word_tokens = lru_cache(maxsize=1 << 17)(treebank_tokens)


def tokenize(captions: Sequence[str], unit: Unit = "word") -> list[list[str]]:
    """Each caption's tokens, in lower case and without punctuation.

    Words are those of pycocoevalcap's tokenizer. A character is a letter or a digit with its marks.
    """
    if unit not in _SPLITTERS:
        raise UserError(f"There is no unit {unit!r}. Choose 'word' or 'character'.")
    longest = max(captions, key=len, default="")
    if len(longest) > MAX_CHARACTERS:
        raise UserError(
            f"The caption that starts with {longest[:40]!r} has {len(longest):,} characters. "
            f"Shorten it to {MAX_CHARACTERS:,} or fewer."
        )
    split = _SPLITTERS[unit]
    # An accent is the same whether it is part of its letter or follows it.
    return [split(unicodedata.normalize("NFC", caption)) for caption in captions]


def detokenize(tokens: Sequence[str], unit: Unit = "word") -> str:
    """The caption as people write it: "ca n't" is "can't", and "-lrb-" is a bracket."""
    if unit == "character":
        return "".join(tokens)
    words: list[str] = []
    start = 0  # of the tokens that make the last word
    previous = ""
    for position, token in enumerate(tokens):
        text = _spelling(token)
        if (
            words
            and _WRITTEN_TOGETHER.fullmatch(f"{previous} {text}")
            and _word_tokens(words[-1] + text) == list(tokens[start : position + 1])
        ):
            words[-1] += text
        else:
            words.append(text)
            start = position
        previous = text
    return " ".join(words)


def _spelling(token: str) -> str:
    text = token.replace("\xa0", " ")
    for bracket, name in BRACKETS.items():
        text = text.replace(name, bracket)
    # A few tokens, such as "B&W", hold together only in capitals.
    if _word_tokens(text) != [token] and _word_tokens(text.upper()) == [token]:
        return text.upper()
    return text


def _words(caption: str) -> list[str]:
    if READS_PAST_SPACE.search(caption):
        return treebank_tokens(caption)
    return list(chain.from_iterable(map(_word_tokens, caption.split(" "))))


def _characters(caption: str) -> list[str]:
    text = caption.lower()
    return [text[match.start() : match.end()] for match in _CHARACTER.finditer(shape(text))]


_SPLITTERS = {"word": _words, "character": _characters}
