"""The one tokenizer of training, reward and scoring."""

import re
from collections.abc import Sequence
from typing import Literal

Unit = Literal["word", "character"]

MAX_CHARACTERS = 10_000

_TOKEN = re.compile(r"\w+(?=n't)|n't|'(?:s|m|d|re|ve|ll)\b|\w+(?:[-/:]\w+)*")


def tokenize(captions: Sequence[str], unit: Unit = "word") -> list[list[str]]:
    """Each caption's tokens, in lower case and without punctuation."""
    if unit == "character":
        return [re.findall(r"\w", caption.lower()) for caption in captions]
    return [_TOKEN.findall(caption.lower()) for caption in captions]


def detokenize(tokens: Sequence[str], unit: Unit = "word") -> str:
    """The caption as people write it."""
    if unit == "character":
        return "".join(tokens)
    return re.sub(r" (?=n't|')", "", " ".join(tokens))
