"""Decides whether a list of strings is one caption's tokens or several captions."""

import reprlib
from collections.abc import Sequence

from rlcap.data.units import has_sentence_long_words
from rlcap.runtime.errors import UserError

# Common tokens that are never a whole caption.
_FUNCTION_TOKENS = frozenset(
    {".", ",", "!", "。", "a", "an", "the", "of", "on", "in", "with", "and", "is", "are", "at"}
    | {"ein", "eine", "un", "une", "una", "um", "uma", "的", "在", "の", "が", "を"}
)
_SENTENCE_ENDS = (".", "!", "?", "。")
_USUAL_REFERENCES = 5


def captions_from_lists(
    lists: Sequence[Sequence[str]], where: str, *, one_caption_each: bool = False
) -> list[list[str]]:
    """The captions in each list: a list of tokens becomes one, joined by spaces.

    Pass all of a file's lists together. One that could be either, such as ["dogs", "playing"], is
    read like the file's other lists. If they do not settle it, the error names `where`.
    With `one_caption_each`, as for results, such a list is one caption.
    """
    kinds = [_is_token_list(items) for items in lists]
    clear = {kind for kind, items in zip(kinds, lists, strict=True) if len(items) > 1} - {None}
    if None in kinds and len(clear) != 1 and not one_caption_each:
        raise UserError(
            f"In {where}, {reprlib.repr(lists[kinds.index(None)])} could be the tokens of one "
            "caption or several one-word captions. Join the tokens into one string, or give each "
            "caption an entry of its own."
        )
    default = one_caption_each or True in clear
    return [
        [" ".join(items)] if (default if kind is None else kind) else list(items)
        for kind, items in zip(kinds, lists, strict=True)
    ]


def _is_token_list(items: Sequence[str]) -> bool | None:
    """None if the list alone does not tell."""
    phrases = sum(" " in item.strip() for item in items)
    if len(items) < 2 or 2 * phrases >= len(items):
        return False
    if any(item.strip().lower() in _FUNCTION_TOKENS for item in items):
        # A token can hold a space ("hot dog"), but is never as long as a sentence.
        return all(len(item.split()) <= 2 for item in items)
    if (
        phrases
        or not all(items)
        or all(item.endswith(_SENTENCE_ENDS) for item in items)
        or has_sentence_long_words(" ".join(items))
    ):
        return False
    return True if len(set(items)) > _USUAL_REFERENCES else None
