"""Reduces Unicode to the few kinds of character that the tokenizer's rules tell apart."""

import unicodedata

# One member stands in for each kind.
LETTER = "é"
MARK = "\u0301"
DIGIT = "\u0669"
SYMBOL = "©"
GAP = "\n"  # white space that, unlike a plain or a no-break space, no token spans
IGNORED = "\0"
ALPHANUMERIC = f"[A-Za-z0-9{LETTER}{DIGIT}]"

# The rules name these, so they stand for themselves.
_NAMED = frozenset("\x91\x92\x93\x94\xa0\xad«»\u2018\u2019\u201a\u201b“”„‟\u2039\u203a\u2044、")
_ALIKE = {
    "\u2010": "\u058a\u2010\u2011",  # hyphens
    "—": "\x96\x97\u2013—―…",  # dashes and the ellipsis
    "²": "⁰¹²³⁴⁵⁶⁷⁸⁹",
    "₂": "₀₁₂₃₄₅₆₇₈₉",
    "⁺": "⁺⁻₊₋",
}
_STAND_INS = {member: kind for kind, members in _ALIKE.items() for member in members}

# The symbols that are tokens. The rest, emoji among them, are dropped.
_SYMBOLS = (
    (0x0080, 0x0080), (0x00A1, 0x03FF), (0x0589, 0x0589), (0x05BE, 0x05F4), (0x0600, 0x0603),
    (0x0606, 0x060C), (0x061B, 0x061B), (0x061E, 0x066A), (0x066D, 0x070D), (0x07F6, 0x07F8),
    (0x0964, 0x0965), (0x0E3F, 0x0E4F), (0x1FBD, 0x1FBD), (0x2016, 0x2023), (0x2030, 0x2038),
    (0x203B, 0x203B), (0x203E, 0x2042), (0x2070, 0x208E), (0x20A0, 0x20A0), (0x20A4, 0x20A4),
    (0x20AC, 0x20AC), (0x2100, 0x214F), (0x2153, 0x215E), (0x2190, 0x2BFF), (0x3001, 0x3002),
    (0x3012, 0x3012), (0x30FB, 0x30FB), (0xFF01, 0xFF65), (0xFFE0, 0xFFE1), (0xFFE5, 0xFFE6),
)  # fmt: skip


def _stand_in(character: str) -> str:
    if " " <= character <= "~" or character in _NAMED:
        return character
    if character in _STAND_INS:
        return _STAND_INS[character]
    if character.isalpha():
        return LETTER
    if character.isdecimal():
        return DIGIT
    if _is_mark(character):
        return MARK
    if character.isspace():
        return GAP
    return SYMBOL if any(low <= ord(character) <= high for low, high in _SYMBOLS) else IGNORED


def _is_mark(character: str) -> bool:
    """Accents and vowel signs of any script, but not the marks that only style an emoji."""
    if "\u02c2" <= character <= "\u02ff":  # accents typed on their own
        return True
    if "\u20d0" <= character <= "\u20ff" or "\ufe00" <= character <= "\ufe0f":
        return False
    return unicodedata.category(character) in {"Mn", "Mc"}


class _Table(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = _stand_in(chr(code))
        return self[code]


_TABLE = _Table()


def shape(text: str) -> str:
    """The text with each character replaced by the one that stands in for its kind."""
    return text.translate(_TABLE)
