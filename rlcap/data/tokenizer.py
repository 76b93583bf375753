"""Splits captions into tokens for scoring, and joins tokens back into text.

The word rules come from comparing ordinary captions with pycocoevalcap's output for them.
Unusual text, such as a URL, may be split differently: see docs/scoring.md.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

from rlcap.runtime.errors import UserError

Unit = Literal["word", "character"]

MAX_CHARACTERS = 5000

# These keep their full stop.
_ABBREVIATIONS = (
    "st|ave|rd|blvd|mt|ft|sq|mr|mrs|ms|dr|prof|jr|sr|co|inc|ltd|corp|bros|dept|etc|vs"
    "|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec"
)
_CLITICS = ("'s", "'d", "'m", "'ll", "'re", "'ve")
_TWO_TOKEN_WORDS = {
    "cannot": ["can", "not"],
    "gonna": ["gon", "na"],
    "gotta": ["got", "ta"],
    "wanna": ["wan", "na"],
}
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
# "<end>" and "<unknown>" name the LSTM's special tokens, so text must never produce them.
_RENAMED = _BRACKETS | {"<end>": "end", "<unknown>": "unknown"}
_DROPPED_PUNCTUATION = frozenset(".,:;!?-'\"`…“”„«»「」『』\N{EN DASH}\N{EM DASH}")

# `re` has no class for combining marks (accents, vowel signs), so each is masked with this one.
_MARK = "\u0300"
_EMOJI_SELECTOR = "\ufe0f"
_LETTER = r"[^\W\d_]"
_ALPHANUMERIC = r"[^\W_]"
_STEM = rf"{_ALPHANUMERIC}(?:{_ALPHANUMERIC}|{_MARK})*+"
_CLITIC = rf"(?i:{'|'.join(_CLITICS)})(?!{_ALPHANUMERIC})"
_WORD_TOKEN = re.compile(
    rf"""
      (?i:(?:[a-z]\.)++|(?:{_ABBREVIATIONS})\.)(?!{_LETTER})    # t.v.  St.
    | [A-Z]++(?:&[A-Z]++)+                                      # B&W
    | (?:^[-+.]\d++|\d++(?=[.,:]\d))(?:[.,:]\d++)*(?:-{_STEM})* # -5  1,000  3:30  3.5-inch
    | {_STEM}(?:                                                # a word, which continues in
        [-/_]{_STEM}                                            #   t-shirt  and/or
        | (?<!\d)(?!{_CLITIC})[.'](?={_LETTER}){_STEM}          #   shop.com  o'clock
      )*
    | {_CLITIC} | 'n' | '\d0s                                   # 's  'n'  '90s
    | (?i:-[lr][rsc]b-) | </?[A-Za-z]++> | [#@]{_LETTER}++      # -LRB-  <unk>  #tag
    | [!?]++ | \*++ | .
    """,
    re.VERBOSE,
)
_CHARACTER_TOKEN = re.compile(rf"{_ALPHANUMERIC}{_MARK}*")
_HTML_ENTITY = re.compile("&(?:amp|quot|lt|gt);")
_TYPOGRAPHY = str.maketrans("\u2018\u2019", "''", "\N{SOFT HYPHEN}")
_LONG_RUN_OF_MARKS = re.compile(r"(\W{30})")


def tokenize(captions: Sequence[str], unit: Unit = "word") -> list[list[str]]:
    """Each caption's tokens, in lower case and without sentence punctuation.

    A character token is a digit, or a letter with its accents and vowel signs.
    """
    if unit not in ("word", "character"):
        raise UserError(f"There is no unit {unit!r}. Choose 'word' or 'character'.")
    if len(longest := max(captions, key=len, default="")) > MAX_CHARACTERS:
        raise UserError(
            f"The caption that starts with {longest[:40]!r} has {len(longest):,} characters. "
            f"Shorten it to {MAX_CHARACTERS:,} or fewer."
        )
    cache = _TokenCache(_word_tokens if unit == "word" else _character_tokens)
    return [[token for word in caption.split() for token in cache[word]] for caption in captions]


class _TokenCache(dict[str, list[str]]):
    """Tokenizes each distinct whitespace-separated word once."""

    def __init__(self, split: Callable[[str], list[str]]) -> None:
        self._split = split

    def __missing__(self, word: str) -> list[str]:
        tokens = self[word] = self._split(word)
        return tokens


def _word_tokens(word: str) -> list[str]:
    word = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), word).translate(_TYPOGRAPHY)
    tokens = []
    for token in _find_all(_WORD_TOKEN, word):
        if token in _TWO_TOKEN_WORDS:
            tokens += _TWO_TOKEN_WORDS[token]
        elif token.endswith("n't") and token != "n't":
            tokens += [token.removesuffix("n't"), "n't"]
        elif len(token) > 1 or token.isalnum() or _is_kept_symbol(token):
            tokens.append(_RENAMED.get(token, token))
    return tokens


def _is_kept_symbol(character: str) -> bool:
    """False for sentence punctuation, emoji beyond U+FFFF and invisible characters."""
    return (
        character not in _DROPPED_PUNCTUATION
        and character <= "\uffff"
        and unicodedata.category(character)[0] in "PS"
    )


def _character_tokens(word: str) -> list[str]:
    tokens = _find_all(_CHARACTER_TOKEN, word)
    return [token for token in tokens if token[0].isalpha() or token[0].isdecimal()]  # not "½"


def _find_all(pattern: re.Pattern[str], word: str) -> list[str]:
    """The pattern's matches in the NFC form of `word`, in lower case."""
    masked = word
    if not word.isascii():
        # Normalizing a run of marks takes quadratic time, so a long run is normalized in pieces.
        word = "".join(
            unicodedata.normalize("NFC", part) for part in _LONG_RUN_OF_MARKS.split(word)
        )
        masked = "".join(_MARK if _is_mark(character) else character for character in word)
    return [word[match.start() : match.end()].lower() for match in pattern.finditer(masked)]


def _is_mark(character: str) -> bool:
    return unicodedata.category(character) in ("Mn", "Mc") and character != _EMOJI_SELECTOR


# Stored vocabularies also hold tokens that `tokenize` does not produce, such as "y'", "us$" and
# "1 1/2" with a no-break space. `detokenize` has to spell those too.
_JOINED_PAIRS = frozenset(
    {("gon", "na"), ("got", "ta"), ("wan", "na"), ("gim", "me"), ("lem", "me")}
    | {("'t", "is"), ("'t", "was")}
)
_ELISIONS = ("y'", "j'")
_UPPER_CASE_TOKEN = re.compile(r"[a-z]++(?:(?:[&+][a-z]++)+|\$)")  # AT&T  US$


def detokenize(tokens: Sequence[str], unit: Unit = "word") -> str:
    """Joins tokens into readable text: "ca n't" becomes "can't", and "-lrb-" becomes "("."""
    if unit == "character":
        return "".join(tokens)
    words = [_spelling(token) for token in tokens]
    rest = [right if _is_joined(left, right) else f" {right}" for left, right in pairwise(words)]
    return "".join(words[:1] + rest)


def _spelling(token: str) -> str:
    if token.isalnum():
        return token
    if _UPPER_CASE_TOKEN.fullmatch(token):
        return token.upper()
    for bracket, name in _BRACKETS.items():
        token = token.replace(name, bracket)
    return token.replace("\N{NO-BREAK SPACE}", " ")


def _is_joined(left: str, right: str) -> bool:
    """Whether two neighbouring tokens are written without a space between them."""
    if left in ("(", "[", "{", "$") or right in (")", "]", "}"):
        return True
    if left in _ELISIONS:
        return right[:1].isalpha()
    if left == "#":
        return not right[:1].isalpha() and right != "#"
    if right == "n't":
        return _takes_negation(left)
    if right == "%" and left[:1].isdigit():
        return " " not in left
    return right in _CLITICS or (left, right) in _JOINED_PAIRS


def _takes_negation(word: str) -> bool:
    """Whether "n't" joins the word: "do n't" is "don't", but "can n't" stays apart."""
    if word.isascii() and word.isalpha():
        return not word.endswith("n")
    return word.isupper() or not (word[-1:].isalnum() or word.endswith((".", "_")))
