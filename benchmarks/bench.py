"""What the benchmarks work on: a dataset, and a G trained on it. This needs no Ray."""

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs
import torch

from rlcap.data.store import Dataset
from rlcap.data.vocabulary import Vocabulary
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.models.features import StoredFeatures
from rlcap.rl.corpus import Corpus
from rlcap.rl.losses import make_train_batch
from rlcap.runtime.devices import compute_dtype, default_device
from rlcap.runtime.rng import fold_in
from rlcap.training.batches import Batches
from rlcap.training.generator_trainer import GeneratorTrainer

LENGTH = 20
_ENCODER = "resnet18.a1_in1k"  # the quickest to run; G's work hardly depends on it
_TRAINING_STEPS = 500  # enough for a trained model's caption lengths and entropy


@dataclass(frozen=True)
class Size:
    words: int | None = None  # at least so many
    scale: float = 1  # of the batch
    precision: str = "auto"
    whole: bool = False  # time all of the work, and not just a sample of it


def other_sizes(benchmark: str) -> dict[str, Size]:
    sizes, is_vlm = {"quarter batch": Size(scale=0.25)}, benchmark.startswith("vlm")
    if not is_vlm:
        sizes["fourfold batch"] = Size(scale=4)
    if not is_vlm and benchmark != "encode":
        sizes["9,500 words"] = Size(words=9500)
    if compute_dtype(default_device()) != torch.float32:
        sizes["float32"] = Size(precision="float32")
    return sizes


class Bench:
    def __init__(self, data: Path | None, prepared: Path | None) -> None:
        self.data, self._prepared, self.device = data, prepared, default_device()

    @cached_property
    def dataset(self) -> Dataset:
        """Flickr8k or, without it, the scenes. It is encoded once, into the user's cache."""
        if self._prepared:
            return Dataset(self._prepared)
        from rlcap import prepare

        source = self.data / "flickr8k" if self.data else "scenes"
        folder = platformdirs.user_cache_path("rlcap") / "benchmarks" / Path(source).name
        prepare(source, folder, encoder=_ENCODER)
        return Dataset(folder)

    @cached_property
    def features(self) -> StoredFeatures:
        """With an empty grid, since the baselines have no attention."""
        return StoredFeatures(self.dataset.vectors, self.dataset.grids[:, :0], self.device)

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(*self.dataset.training_tokens(), len(self.dataset.vocabulary()), LENGTH)

    def batches(
        self, size: int, count: int | None = None, name: str = "timed"
    ) -> list[torch.Tensor]:
        """So many batches of training images, or an epoch of them."""
        series = Batches(self.dataset.training_size, size, name)
        return [torch.from_numpy(series[step]) for step in range(count or series.per_pass)]

    def dtype(self, size: Size) -> torch.dtype:
        return compute_dtype(self.device, size.precision)

    def generator(self, size: Size) -> LSTMGenerator:
        """A float32 copy of the trained G. Further words start out as rare as its rarest."""
        if not size.words:
            return copy.deepcopy(self._trained)
        vocabulary = self.dataset.vocabulary()
        added = [f"added {number}" for number in range(len(vocabulary), size.words)]
        larger = self._new_generator(vocabulary.extended(added))
        larger.inherit(self._trained.state_dict())
        return larger

    def trainer(self, generator: LSTMGenerator, size: Size, rate: float) -> GeneratorTrainer:
        return GeneratorTrainer(generator, self.dtype(size), 200, rate, 0.1)

    def likelihood_step(self, trainer: GeneratorTrainer, images: torch.Tensor) -> torch.Tensor:
        """One update by likelihood."""
        batch = make_train_batch(self.corpus.all_captions(images), None)
        return trainer.update(self.features[images], batch, fold_in(trainer.updates, images))

    @cached_property
    def _trained(self) -> LSTMGenerator:
        generator = self._new_generator(self.dataset.vocabulary())
        generator.fit_inputs(self.dataset)
        trainer = self.trainer(generator, Size(), 3e-3)
        for images in self.batches(32, _TRAINING_STEPS, "training"):
            self.likelihood_step(trainer, images)
        generator.load_weights(trainer.ema)
        generator.zero_grad()
        return generator

    def _new_generator(self, vocabulary: Vocabulary) -> LSTMGenerator:
        torch.manual_seed(0)
        sizes = {"embedding": 256, "hidden": 512, "layers": 1, "attention_heads": 0}
        vector_size = self.dataset.vectors.shape[1]
        generator = LSTMGenerator(
            vocabulary, vector_size, (0, 0), max_length=LENGTH, dropout=0.25, **sizes
        )
        return generator.to(self.device)
