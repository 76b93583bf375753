"""Chooses between word and character tokens from how the captions are written."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from rlcap.data.records import CaptionedPhoto
from rlcap.data.tokenizer import Unit, tokenize
from rlcap.runtime.errors import UserError

# Thai, Lao, Myanmar, Khmer, kana and Han: the common scripts that put no spaces between words.
_UNSPACED_SCRIPT = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f]"
)
_MAX_MEAN_WORD_LENGTH = 6  # text in these scripts that is split into words stays below this
_SAMPLE_SIZE = 1000

_Spacing = Literal["none", "between words", "between characters"]


def choose_unit(*caption_sets: Sequence[str]) -> Unit:
    """The unit in which sets of captions, such as results and references, can be compared.

    It is "word" only if every set has spaces, and has them in the same kind of place.
    """
    spacings: set[_Spacing] = set()
    for captions in caption_sets:
        sample = captions[:: len(captions) // _SAMPLE_SIZE + 1]
        votes = Counter(_spacing(caption) for caption in sample if caption.strip())
        spacings.update(spacing for spacing, _ in votes.most_common(1))
    return "character" if "none" in spacings or len(spacings) > 1 else "word"


def _spacing(caption: str) -> _Spacing:
    words = caption.split()
    letters = [len(_UNSPACED_SCRIPT.findall(word)) for word in words]
    if 3 * sum(letters) < sum(map(len, words)):  # mostly in another script
        return "between words"
    if max(letters) == 1:
        return "between characters"
    # Unspaced text can still have a space after a comma, around a Latin word or between phrases.
    inner_words = sum(bool(_UNSPACED_SCRIPT.match(word[-1])) for word in words[:-1])
    if inner_words == 0 or has_sentence_long_words(caption):
        return "none"
    return "between words"


def has_sentence_long_words(text: str) -> bool:
    """Whether the text is in an unspaced script, with spaces too far apart to separate words."""
    return len(_UNSPACED_SCRIPT.findall(text)) > _MAX_MEAN_WORD_LENGTH * len(text.split())


def check_unit(photos: Sequence[CaptionedPhoto], unit: Unit) -> None:
    """Refuses the word unit for unspaced captions, where each sentence would be one token."""
    captions = [photo.references[0] for photo in photos[:: len(photos) // _SAMPLE_SIZE + 1]]
    tokenize(captions, unit)  # an unknown unit should fail before the photos are encoded
    if unit == "word" and has_sentence_long_words(" ".join(captions)):
        raise UserError(
            f"The captions have no spaces between their words, as in {captions[0][:40]!r}. "
            "Add --unit character, or separate the words."
        )
