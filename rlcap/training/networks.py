"""Builds a run's G and D. Every process builds them from the config, with the same weights."""

from functools import cached_property

import numpy as np
import torch

from rlcap.config.settings import MAX_LENGTH, Config
from rlcap.data.store import Dataset
from rlcap.data.training_record import TrainingRecord
from rlcap.data.vocabulary import SPECIAL_WORDS, Vocabulary, default_min_count
from rlcap.generators.building import Architecture, base_of, build_generator, build_tokenizer
from rlcap.generators.interface import Generator, Tokenizer
from rlcap.generators.lstm.tokenizer import SpellingTokenizer, choose_tokens, split_text
from rlcap.generators.saved import SavedModel
from rlcap.generators.vlm.architecture import vlm_architecture
from rlcap.metrics.ragged import lengths_of
from rlcap.models.discriminator import Discriminator
from rlcap.models.encoder_names import BaseModelId, is_vlm, short_name
from rlcap.models.vlm.files import base_folder
from rlcap.runtime.devices import compute_dtype
from rlcap.runtime.errors import UserError
from rlcap.runtime.rng import make_key
from rlcap.storage.folder import Folder

LSTM_SIZES = {"embedding", "hidden", "layers", "attention_heads"}

_DISCRIMINATOR_SIZES = {"embedding", "filters", "dropout", "sees_image"}
_SHORTEST_LIMIT = 20
_OUTLIER_FACTOR = 3  # a caption this many times the 99th percentile does not set the length limit


class Networks:
    """`vocabulary` holds the words that D reads, and `tokenizer` is G's."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self._config, self._dataset = config, dataset
        self.pretrained = config.generator.kind == "vlm"
        if self.pretrained and not is_vlm(dataset.encoder):
            raise UserError(
                f"The pre-trained generator needs a vision-language model's image tokens, but "
                f"{dataset.folder} has the features of {short_name(dataset.encoder)}. Prepare "
                "the data with --encoder smolvlm, or set generator.kind=lstm."
            )
        self.parent = SavedModel.load(Folder.at(config.start_from)) if config.start_from else None
        if self.parent:
            self._check_parent(self.parent)
        self.inherited_record = self.parent.record if self.parent else TrainingRecord.empty()
        self.vocabulary = self._choose_vocabulary()
        self.discriminator_architecture: Architecture = {
            "vector_size": dataset.vectors.shape[1],
            **config.discriminator.model_dump(include=_DISCRIMINATOR_SIZES),
        }

    def check(self) -> None:
        """Raises a `UserError` now if the base model or the prompt cannot be used."""
        if base := base_of(architecture := self.generator_architecture):
            from rlcap.models.vlm.inputs import load_inputs  # slow to import

            base_folder(base)
            load_inputs(base).for_photo(architecture["prompt"])

    def _check_parent(self, parent: SavedModel) -> None:
        dataset, name = self._dataset, self._config.start_from
        parent.check_encoder(dataset.encoder, dataset.folder)
        if ((kind := parent.generator.architecture["kind"]) == "vlm") != self.pretrained:
            raise UserError(f"The model in {name} is of another kind. Set generator.kind={kind}.")
        if not self.pretrained and parent.vocabulary.unit != dataset.unit:
            raise UserError(
                f"The model in {name} writes by the {parent.vocabulary.unit}. "
                f"Prepare {dataset.folder} with --unit {parent.vocabulary.unit}."
            )

    def _choose_vocabulary(self) -> Vocabulary:
        min_count = self._config.min_count
        vocabulary = self._dataset.vocabulary(min_count)
        if self.pretrained:
            # This G can write any word. If no human caption had an unknown one, D would take every
            # new word as a sign of G.
            repeated = self._dataset.vocabulary(min_count or 2)
            return min(vocabulary, repeated, key=len)
        if self.parent:  # its words keep their ids
            vocabulary = self.parent.vocabulary.extended(list(vocabulary.ids))
        if len(vocabulary) == len(SPECIAL_WORDS):
            raise UserError(f"No training word occurs {min_count} times. Lower min_count.")
        return vocabulary

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return build_tokenizer(self._architecture(max_length=0), self.vocabulary)

    @cached_property
    def training_ids(self) -> list[list[int]]:
        """Each training caption in G's tokens."""
        if isinstance(self.tokenizer, SpellingTokenizer):
            return self.tokenizer.encode_split(self._split_captions)
        return self.tokenizer.encode(self._dataset.training_captions())

    @cached_property
    def _split_captions(self) -> list[list[str]]:
        return [split_text(text, self._dataset.unit) for text in self._dataset.training_captions()]

    @cached_property
    def _lstm_tokens(self) -> list[str] | None:
        """None if the LSTM's tokens are D's words. A parent's tokens keep their ids."""
        inherited = self.parent.generator.architecture["tokens"] if self.parent else []
        if not (inherited if self.parent else self._config.generator.keep_spelling):
            return None
        min_count = self._config.min_count or default_min_count(self._dataset.counts)
        return list(dict.fromkeys([*inherited, *choose_tokens(self._split_captions, min_count)]))

    @cached_property
    def max_length(self) -> int:
        """The most tokens in a caption. By default, enough for the training captions."""
        if given := self._config.generator.max_length:
            return given
        lengths = lengths_of(self.training_ids)
        longest = min(np.max(lengths), _OUTLIER_FACTOR * np.percentile(lengths, 99))
        inherited = self.parent.generator.architecture["max_length"] if self.parent else 0
        return min(max(int(longest) + 1, _SHORTEST_LIMIT, inherited), MAX_LENGTH)

    @cached_property
    def generator_architecture(self) -> Architecture:
        return self._architecture(self.max_length)

    def _architecture(self, max_length: int) -> Architecture:
        """With `start_from`, G keeps the parent's sizes and, by default, its prompt."""
        settings, dataset = self._config.generator, self._dataset
        inherited = self.parent.generator.architecture if self.parent else {}
        if self.pretrained:
            prompt = inherited.get("prompt") if settings.prompt is None else settings.prompt
            rank = inherited.get("rank", settings.rank)
            return vlm_architecture(BaseModelId.parse(dataset.encoder), prompt, rank, max_length)
        has_word_embeddings = dataset.word_embeddings is not None
        return {
            "kind": "lstm",
            "vector_size": dataset.vectors.shape[1],
            "grid_shape": dataset.grids.shape[1:],
            **settings.model_dump(include=LSTM_SIZES),
            "word_match": not inherited and settings.word_match and has_word_embeddings,
            **inherited,
            "dropout": settings.dropout,
            "max_length": max_length,
            "tokens": self._lstm_tokens,
        }

    def new_generator(self, device: torch.device) -> Generator:
        architecture = self.generator_architecture
        dtype, shared = compute_dtype(device, self._config.precision), device.type == "cpu"
        torch.manual_seed(make_key(self._config.seed, "generator"))
        generator = build_generator(architecture, self.vocabulary, dtype, shared)
        generator.fit_inputs(self._dataset)
        if self.parent:  # which replaces the constants too, except those of new words
            generator.inherit(self.parent.generator_weights())
        return generator.to(device)

    def new_discriminator(self) -> Discriminator:
        torch.manual_seed(make_key(self._config.seed, "discriminator"))
        discriminator = Discriminator(len(self.vocabulary), **self.discriminator_architecture)
        if discriminator.sees_image:
            discriminator.image_match.fit(self._dataset.moments, "vector")
        return discriminator
