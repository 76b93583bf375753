"""Builds a run's G and D. Every process builds them from the config, with the same weights."""

from typing import Any

import torch

from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.data.vocabulary import SPECIAL_WORDS
from rlcap.generators.interface import Generator, Tokenizer
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.generators.saved import SavedModel
from rlcap.models.discriminator import Discriminator
from rlcap.runtime.errors import UserError
from rlcap.runtime.rng import make_key
from rlcap.storage.folder import Folder

_DISCRIMINATOR_SIZES = {"embedding", "filters", "dropout", "sees_image"}


class Networks:
    """`vocabulary` holds the words that D reads, and `tokenizer` is G's."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self._config, self._dataset = config, dataset
        self.vocabulary = dataset.vocabulary(config.min_count)
        self.generator_architecture: dict[str, Any] = {
            "vector_size": dataset.vectors.shape[1],
            "grid_shape": dataset.grids.shape[1:],
            **config.generator.model_dump(),
        }
        self.discriminator_architecture: dict[str, Any] = {
            "vector_size": dataset.vectors.shape[1],
            **config.discriminator.model_dump(include=_DISCRIMINATOR_SIZES),
        }
        self.parent = SavedModel.load(Folder.at(config.start_from)) if config.start_from else None
        if self.parent:
            self._inherit(self.parent)
        if len(self.vocabulary) == len(SPECIAL_WORDS):
            raise UserError(f"No training word occurs {config.min_count} times. Lower min_count.")
        self.tokenizer: Tokenizer = self.vocabulary
        self.max_length: int = self.generator_architecture["max_length"]

    def _inherit(self, parent: SavedModel) -> None:
        """G keeps the parent's sizes, and its words keep their ids."""
        dataset = self._dataset
        parent.check_encoder(dataset.encoder, dataset.folder)
        if parent.vocabulary.unit != dataset.unit:
            raise UserError(
                f"The model in {self._config.start_from} writes by the {parent.vocabulary.unit}. "
                f"Prepare {dataset.folder} with --unit {parent.vocabulary.unit}."
            )
        self.vocabulary = parent.vocabulary.extended(self.vocabulary.words)
        free = {name: self.generator_architecture[name] for name in ("dropout", "max_length")}
        self.generator_architecture = parent.generator.architecture | free

    def new_generator(self) -> Generator:
        torch.manual_seed(make_key(self._config.seed, "generator"))
        generator = LSTMGenerator(self.vocabulary, **self.generator_architecture)
        if self.parent:
            generator.inherit(self.parent.build_generator())
            return generator
        generator.image.fit(*self._moments("vector"))
        if generator.attention:
            generator.attention.cell.fit(*self._moments("grid"))
        return generator

    def new_discriminator(self) -> Discriminator:
        torch.manual_seed(make_key(self._config.seed, "discriminator"))
        discriminator = Discriminator(len(self.vocabulary), **self.discriminator_architecture)
        if discriminator.sees_image:
            discriminator.image_match.fit(*self._moments("vector"))
        return discriminator

    def _moments(self, name: str) -> tuple[list[float], list[float]]:
        return self._dataset.moments[f"{name}_mean"], self._dataset.moments[f"{name}_scale"]
