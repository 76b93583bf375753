"""Whether words are the right tokens for some captions."""

import re
from collections.abc import Sequence

from rlcap.data.records import CaptionedPhoto
from rlcap.data.tokenizer import Unit, tokenize
from rlcap.runtime.errors import UserError

# Thai, Lao, Myanmar, Khmer, kana and Han: the common scripts that put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_LONGEST_MEAN_WORD = 6  # letters; text that its user has cut into words stays well below this
_SAMPLE = 1000


def check_unit(photos: Sequence[CaptionedPhoto], unit: Unit) -> None:
    """Refuses to take whole sentences for words, from which no model could learn."""
    captions = [photo.references[0] for photo in photos[:: len(photos) // _SAMPLE + 1]]
    tokenize(captions, unit)  # an unknown unit should fail before the encoding, not after it
    text = " ".join(captions)
    if unit == "word" and len(_UNSPACED.findall(text)) > _LONGEST_MEAN_WORD * len(text.split()):
        raise UserError(
            f"The captions have no spaces between their words, as in {captions[0][:40]!r}. "
            "Add --unit character, or separate the words."
        )
