"""A base model's tokenizer, for captions only: any text stays text, and the end token is 0."""

import json
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

import tokenizers

from rlcap.data.tokenizer import Unit
from rlcap.data.vocabulary import END
from rlcap.generators.vlm.architecture import DEFAULT_PROMPT
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import base_folder
from rlcap.models.vlm.inputs import ModelInputs, load_inputs

_PROBE = "Zebra"  # a word that no chat template contains
_PUNCTUATION = ".,;:!?"


class VLMTokenizer:
    """Its ids are the model's, except that 0 and the model's end token trade places."""

    def __init__(self, inputs: ModelInputs) -> None:
        original = inputs.processor.tokenizer
        self._size, self.model_end_id = len(original), _end_id(inputs)
        self.banned_model_ids = sorted(
            {*original.get_added_vocab().values(), inputs.config.image_token_id}
            - {self.model_end_id}
        )
        # Without its added tokens, the tokenizer spells "<image>" with ordinary pieces.
        plain = json.loads(original.backend_tokenizer.to_str())
        plain |= {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(plain))
        # Some templates put a space before the answer, and it belongs to the first token.
        before_answer = inputs.chat(DEFAULT_PROMPT, _PROBE).partition(_PROBE)[0]
        spaced = before_answer.endswith(" ") and not inputs.chat(DEFAULT_PROMPT).endswith(" ")
        self._context = f"{_PROBE} " if spaced else ""
        self._context_length = len(self._backend.encode(self._context.strip()).ids)

    def __len__(self) -> int:
        return self._size

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [unicodedata.normalize("NFC", text) for text in texts]  # one way to store "é"
        encoded = self._backend.encode_batch_fast([self._context + text for text in texts])
        return [self.swap_end_id(each.ids[self._context_length :]) for each in encoded]

    def decode(self, captions: Sequence[Sequence[int]]) -> list[str]:
        rows = [self.swap_end_id(list(takewhile(lambda i: i != END, row))) for row in captions]
        return [text.strip() for text in self._backend.decode_batch(rows)]

    def word_starts(self, unit: Unit) -> list[bool]:
        """A token starts a word if it starts with white space, unless punctuation follows.

        In a script without spaces, every token counts.
        """
        if unit == "character":
            return [index != END for index in range(len(self))]
        context = self._backend.encode(_PROBE).ids  # a decoder drops the first token's space
        skip = len(self._backend.decode(context))
        rows = [[*context, index] for index in self.swap_end_id(range(len(self)))]
        pieces = (text[skip:] for text in self._backend.decode_batch(rows))
        return [
            index != END and text[:1].isspace() and not text.lstrip().startswith((*_PUNCTUATION,))
            for index, text in enumerate(pieces)
        ]

    def swap_end_id(self, ids: Sequence[int]) -> list[int]:
        """From the model's ids to these, or back."""
        swap = {END: self.model_end_id, self.model_end_id: END}
        return [swap.get(index, index) for index in ids]


@lru_cache(maxsize=4)
def load_tokenizer(base: BaseModelId) -> VLMTokenizer:
    return VLMTokenizer(load_inputs(base))


def _end_id(inputs: ModelInputs) -> int:
    """The token at which the model's own `generate` stops. The first, if there are several."""
    file = base_folder(inputs.base) / "generation_config.json"
    ids = json.loads(file.read_bytes()).get("eos_token_id") if file.exists() else None
    if ids is None:
        return inputs.processor.tokenizer.eos_token_id
    return ids[0] if isinstance(ids, list) else ids
