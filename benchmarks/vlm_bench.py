"""What the `vlm_*` benchmarks work on: a few photos, and briefly trained adapters."""

import csv
import shutil
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import platformdirs
import torch
import transformers

from benchmarks.baselines.hugging_face import Peer
from benchmarks.bench import Size
from rlcap import prepare
from rlcap.config.files import load_config
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.drawn import draw_scenes
from rlcap.data.sources.reading import read_source
from rlcap.data.store import Dataset
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel, SavedNetwork
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import base_folder
from rlcap.models.weights import as_safetensors
from rlcap.runtime.devices import compute_dtype, default_device
from rlcap.storage.folder import Folder
from rlcap.training.context import RunContext
from rlcap.training.generator_worker import GeneratorWorker

_PHOTOS = 32, 4  # for training and for validation
_LENGTH = 32
_EPOCHS_ON_A_GPU = 30  # so that a base with random weights also learns to write whole captions


class VLMBench:
    """`base` is a model of the SmolVLM family. A folder without weights gets random ones."""

    def __init__(self, data: Path | None, base: str) -> None:
        self.device, self._data, self._base = default_device(), data, base

    @cached_property
    def _scratch(self) -> TemporaryDirectory:
        return TemporaryDirectory()

    @cached_property
    def encoder(self) -> str:
        folder = Path(self._base)
        if not folder.is_dir() or any(folder.glob("*.safetensors")):
            return self._base
        folder = shutil.copytree(folder, Path(self._scratch.name, "base"))
        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(folder)
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
        model.get_decoder().norm.weight.data.fill_(4)  # or no token could become likely
        model.save_pretrained(folder)
        return str(folder)

    def source(self, training: int, validation: int) -> Path:
        """A CSV file of so many full-size COCO photos or, without them, of scenes."""
        scratch = Path(self._scratch.name)
        if self._data:
            photos = read_source(self._data / "coco-sample", None, Columns(), scratch).photos
        else:
            photos = draw_scenes(Folder.at(scratch / "scenes"))
        splits = ["train"] * training + ["val"] * validation
        with (scratch / "captions.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["image", "caption", "split"])
            for photo, split in zip(photos, splits, strict=False):
                writer.writerows([photo.path, text, split] for text in photo.references)
        return Path(file.name)

    @cached_property
    def dataset(self) -> Dataset:
        """A hub model's image tokens are kept in the user's cache."""
        folder = Path(self._scratch.name, "data")
        if not Path(self.encoder).is_dir():
            name = f"{'coco' if self._data else 'scenes'}-{self.encoder.replace('/', '-')}"
            folder = platformdirs.user_cache_path("rlcap") / "benchmarks" / name
        prepare(self.source(*_PHOTOS), folder, encoder=self.encoder, image_text_model="none")
        return Dataset(folder)

    @cached_property
    def model(self) -> Path:
        """Trained until its captions are as long as a finished model's."""
        context = self._context({})
        learner = GeneratorWorker(context, context.networks.new_generator(self.device))
        epochs = _EPOCHS_ON_A_GPU if self.device.type == "cuda" else 1
        for step in range(epochs * context.data.batches_per_pass):
            learner.update(step)
        weights = as_safetensors(learner.trainer.weights, {})
        generator = SavedNetwork(weights, context.networks.generator_architecture)
        model = SavedModel(
            generator,
            None,
            context.networks.vocabulary,
            self.dataset.encoder,
            DecodingOptions(),
            {},
        )
        model.save(Folder.at(folder := Path(self._scratch.name, "model")))
        return folder

    def context(self, size: Size, photos: int) -> RunContext:
        """The default recipe from `model`, paid by CIDEr-D alone, with so many photos a batch."""
        settings = {"reward.discriminator": 0, "reward.cider": 1, "policy.likelihood_weight": 0}
        settings |= {"batch_size": photos, "precision": size.precision}
        return self._context(settings | {"start_from": str(self.model)})

    def peer(self, size: Size) -> Peer:
        base = base_folder(BaseModelId.parse(self.dataset.encoder))
        prompt = SavedModel.open(self.model).generator.architecture["prompt"]
        return Peer(base, self.model, prompt, _LENGTH, self.device, self.dtype(size))

    def dtype(self, size: Size) -> torch.dtype:
        return compute_dtype(self.device, size.precision)

    def _context(self, settings: dict[str, Any]) -> RunContext:
        common = {"data.path": self.dataset.folder.path, "generator.max_length": _LENGTH}
        return RunContext(load_config("vlm", common | settings))
