"""G's captions as word ids. D, the CIDEr-D reward and consensus judge words, not G's own tokens."""

from collections import defaultdict
from itertools import count

from torch import Tensor

from rlcap.data.tokenizer import tokenize
from rlcap.data.vocabulary import Vocabulary
from rlcap.generators.interface import Tokenizer
from rlcap.models.tokens import pad_captions


def writes_words(tokenizer: Tokenizer) -> bool:
    """Whether G's ids are word ids already, so that they need not go through text."""
    return isinstance(tokenizer, Vocabulary)


def as_words(captions: Tensor, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Tensor:
    """G's captions [..., T] as ids in `vocabulary`. Other words become the unknown token."""
    if writes_words(tokenizer):
        return captions
    return _like(captions, vocabulary.encode(_texts(captions, tokenizer)))


def as_distinct_words(captions: Tensor, tokenizer: Tokenizer, vocabulary: Vocabulary) -> Tensor:
    """Like `as_words`, but each word outside `vocabulary` gets a new id of its own."""
    if writes_words(tokenizer):
        return captions
    known, new = vocabulary.ids, defaultdict[str, int](count(len(vocabulary)).__next__)
    rows = tokenize(_texts(captions, tokenizer), vocabulary.unit)
    return _like(captions, [[known.get(word) or new[word] for word in row] for row in rows])


def _texts(captions: Tensor, tokenizer: Tokenizer) -> list[str]:
    return tokenizer.decode(captions.flatten(0, -2).tolist())


def _like(captions: Tensor, rows: list[list[int]]) -> Tensor:
    return pad_captions(rows, captions.shape[-1]).view(captions.shape).to(captions.device)
