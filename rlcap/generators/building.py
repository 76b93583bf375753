"""Builds a generator, or only its tokenizer, from its architecture.

An architecture is the JSON that a model folder stores: a `kind`, and that kind's arguments. The
pre-trained generator's modules are imported only when it is used, since they take seconds.
"""

from typing import Any

import torch

from rlcap.data.vocabulary import Vocabulary
from rlcap.generators.interface import Generator, Tokenizer
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.generators.lstm.tokenizer import SpellingTokenizer
from rlcap.models.encoder_names import BaseModelId

Architecture = dict[str, Any]

_NOT_ARGUMENTS = ("kind", "base", "tokens")


def base_of(architecture: Architecture) -> BaseModelId | None:
    """The pre-trained model that the generator adapts, or None for an LSTM."""
    return BaseModelId(**architecture["base"]) if architecture["kind"] == "vlm" else None


def build_tokenizer(architecture: Architecture, vocabulary: Vocabulary) -> Tokenizer:
    if not (base := base_of(architecture)):
        tokens = architecture["tokens"]
        return SpellingTokenizer(tokens, vocabulary.unit) if tokens else vocabulary
    from rlcap.generators.vlm.tokenizer import load_tokenizer

    return load_tokenizer(base)


def build_generator(
    architecture: Architecture,
    vocabulary: Vocabulary,
    base_dtype: torch.dtype = torch.float32,
    shared: bool = False,
) -> Generator:
    """An untrained generator on the CPU. Its trainable weights are float32.

    `shared` says that other processes on this node will load the same base model.
    """
    arguments = {key: value for key, value in architecture.items() if key not in _NOT_ARGUMENTS}
    if not (base := base_of(architecture)):
        return LSTMGenerator(build_tokenizer(architecture, vocabulary), **arguments)
    from rlcap.generators.vlm.generator import VLMGenerator
    from rlcap.generators.vlm.verification import check_architecture
    from rlcap.models.vlm.loading import load_part

    with torch.random.fork_rng([]):  # the check must not change the adapters' first weights
        check_architecture(base)
    model = load_part(base, base_dtype, language=True, shared=shared)
    return VLMGenerator(base, model, **arguments)
