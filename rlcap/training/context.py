"""What every process of a run works out for itself from the config: data, vocabulary, networks."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.data.vocabulary import SPECIAL_WORDS, Vocabulary
from rlcap.generators.decoding import Decoding
from rlcap.generators.lstm.generator import Generator
from rlcap.generators.saved import SavedModel
from rlcap.metrics.scorer import Scorer
from rlcap.models.discriminator import Discriminator
from rlcap.models.features import StoredFeatures
from rlcap.rl.corpus import Batches, Corpus
from rlcap.rl.losses import Samples, TrainBatch, lesson
from rlcap.runtime.devices import compute_dtype
from rlcap.runtime.errors import UserError
from rlcap.runtime.rng import make_key
from rlcap.storage.folder import Folder
from rlcap.training.generator_trainer import GeneratorTrainer
from rlcap.training.schedule import Schedule

_FEW_TRAINING_PHOTOS = 1000
_FEW_VALIDATION_PHOTOS = 100
_AVERAGED_PASSES = 2
_WEIGHT_DECAY = {"pretraining": 0.3, "policy": 0.1, "discriminator": 0.1}
_DECAY_BATCHES = 200
_OF_THE_NETWORK = {"embedding", "filters", "dropout", "sees_image"}


class RunContext:
    def __init__(self, config: Config) -> None:
        assert config.data.path, "the dataset is prepared before training starts"
        self.config, self.dataset = config, Dataset(config.data.path)
        self.batch_size = config.batch_size or min(32, max(4, self.dataset.training_size // 40))
        self.schedule = Schedule(config, self.batch_size, self.dataset.training_size)
        self.vocabulary = self.dataset.vocabulary(config.min_count)
        self.architecture: dict[str, Any] = {
            "vector_size": self.dataset.vectors.shape[1],
            "grid_shape": self.dataset.grids.shape[1:],
            **config.generator.model_dump(),
        }
        self.discriminator_architecture: dict[str, Any] = {
            "vector_size": self.dataset.vectors.shape[1],
            **config.discriminator.model_dump(include=_OF_THE_NETWORK),
        }
        self.decoding = Decoding(beam=config.validation.beam, **config.decoding.model_dump())
        self.parent = SavedModel.load(Folder.at(config.start_from)) if config.start_from else None
        if self.parent:
            self._inherit(self.parent)
        if len(self.vocabulary) == len(SPECIAL_WORDS):
            raise UserError(f"No training word occurs {config.min_count} times. Lower min_count.")
        smallest = self.dataset.training_size // self.batches("likelihood").per_pass
        if config.resources.learners > smallest:
            raise UserError(
                f"{config.resources.learners} learners cannot divide batches of {smallest} photos. "
                "Lower resources.learners, or raise batch_size."
            )

    def _inherit(self, parent: SavedModel) -> None:
        parent.check_encoder(self.dataset.encoder, self.dataset.folder)
        if parent.vocabulary.unit != self.dataset.unit:
            raise UserError(
                f"The model in {self.config.start_from} writes by the {parent.vocabulary.unit}. "
                f"Prepare {self.dataset.folder} with --unit {parent.vocabulary.unit}."
            )
        words = dict.fromkeys([*parent.vocabulary.words, *self.vocabulary.words])
        self.vocabulary = Vocabulary(list(words), self.dataset.unit)
        free = {name: self.architecture[name] for name in ("dropout", "max_length")}
        self.architecture = parent.generator.architecture | free

    def notices(self) -> list[str]:
        """What a user should know before trusting this run's figures."""
        photos, validated = self.dataset.training_size, len(self.validation_rows)
        notices = [
            f"Training on {photos:,} photos in batches of {self.batch_size}, with "
            f"{len(self.vocabulary) - len(SPECIAL_WORDS):,} words."
        ]
        if self.parent:
            added = len(self.vocabulary) - len(self.parent.vocabulary)
            notices.append(
                f"G keeps the layers and widths of {self.config.start_from}, and gains "
                f"{added:,} words."
            )
        if self.corpus.cut:
            notices.append(
                f"{self.corpus.cut:,} training captions are cut to generator.max_length, "
                f"{self.config.generator.max_length} tokens."
            )
        if photos < _FEW_TRAINING_PHOTOS and not self.parent:
            notices.append(
                "So few photos teach the wording of captions but little of what a photo shows. "
                "Add photos, or set start_from to a model trained on more."
            )
        if validated < _FEW_VALIDATION_PHOTOS:
            notices.append(
                f"Scores on {validated} validation photos are mostly noise, and the best of many "
                "epochs flatters the model. `rlcap eval` gives an interval on the test split."
            )
        return notices

    def batches(self, stage: str) -> Batches:
        return Batches(self.dataset.training_size, self.batch_size, self.config.seed, stage)

    def lesson(self, images: torch.Tensor, key: int, samples: Samples | None = None) -> TrainBatch:
        """All of the images' human captions or, beside samples, one of each."""
        weight = self.config.policy.likelihood_weight
        if not samples:
            return lesson(self.corpus.every(images), None)
        return lesson(self.corpus.one_each(images, key) if weight else None, samples, weight)

    def features(self, device: torch.device) -> StoredFeatures:
        return StoredFeatures(self.dataset.vectors, self.dataset.grids, device)

    def training_tokens(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The dataset's, numbered by this vocabulary. Rarer words have their own ids past it."""
        stored = [*SPECIAL_WORDS, *self.dataset.words]
        ids = {word: i for i, word in enumerate(dict.fromkeys([*self.vocabulary.words, *stored]))}
        tokens, caption_offsets, image_offsets = self.dataset.training_tokens()
        return np.array([ids[word] for word in stored])[tokens], caption_offsets, image_offsets

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(
            *self.training_tokens(), len(self.vocabulary), self.config.generator.max_length
        )

    @cached_property
    def validation_rows(self) -> np.ndarray:
        """The same photos whatever the seed, so that runs can be compared."""
        rows = self.dataset.rows("val")
        if len(rows) < 2:
            raise UserError(f"{self.dataset.folder} has one validation photo, and CIDEr needs two.")
        return np.random.default_rng(0).permutation(rows)[: self.config.validation.images]

    @cached_property
    def references(self) -> list[list[str]]:
        """Those of `validation_rows`."""
        return self.dataset.column("references", self.validation_rows)

    @cached_property
    def scorer(self) -> Scorer:
        """For a caption of each of `validation_rows`."""
        return Scorer(self.references, self.dataset.unit)

    @cached_property
    def held_out(self) -> Corpus:
        """The captions of `validation_rows`, by their place in it."""
        return Corpus.from_text(self.references, self.vocabulary, self.config.generator.max_length)

    @property
    def example_rows(self) -> np.ndarray:
        """The validation photos whose captions are kept from every epoch, for people to read."""
        return self.validation_rows[:12]

    def new_generator(self) -> Generator:
        torch.manual_seed(make_key(self.config.seed, "generator"))
        generator = Generator(len(self.vocabulary), **self.architecture)
        if self.parent:
            generator.inherit(self.parent.build_generator())
            return generator
        generator.image.fit(*self._moments("vector"))
        if generator.attention:
            generator.attention.cell.fit(*self._moments("grid"))
        return generator

    def new_trainer(self, generator: Generator) -> GeneratorTrainer:
        """For pre-training a G that is on its device."""
        dtype = compute_dtype(generator.word_bias.device, self.config.precision)
        horizon = _AVERAGED_PASSES * self.batches("likelihood").per_pass
        return GeneratorTrainer(generator, dtype, horizon, *self.rates("pretraining"))

    def rates(self, section: str) -> tuple[float, float]:
        """The learning rate and the weight decay of a section of the config.

        Decay is applied at every step, so the same amount would forget more of a larger dataset
        before it came round again.
        """
        own, share = getattr(self.config, section), _DECAY_BATCHES / self.batches(section).per_pass
        usual = _WEIGHT_DECAY[section] * min(1, share)
        return own.learning_rate, usual if own.weight_decay is None else own.weight_decay

    def new_discriminator(self) -> Discriminator:
        torch.manual_seed(make_key(self.config.seed, "discriminator"))
        discriminator = Discriminator(len(self.vocabulary), **self.discriminator_architecture)
        if discriminator.sees_image:
            discriminator.image_match.fit(*self._moments("vector"))
        return discriminator

    def _moments(self, name: str) -> tuple[list[float], list[float]]:
        return self.dataset.moments[f"{name}_mean"], self.dataset.moments[f"{name}_scale"]
