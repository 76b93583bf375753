"""The model folder: weights as safetensors, and JSON with everything else that captioning needs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError

from rlcap.data.vocabulary import Vocabulary
from rlcap.generators.interface import Generator, Tokenizer
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.generators.options import DecodingOptions
from rlcap.models.discriminator import Discriminator
from rlcap.runtime.devices import Model, compute_dtype, freeze
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.formats import MODEL

_GENERATOR, _DISCRIMINATOR = "model.safetensors", "discriminator.safetensors"
_STORED_OPTIONS = ("method", "beam", "length_bonus")


class SavedNetwork(NamedTuple):
    weights: bytes
    """A safetensors file."""
    architecture: dict[str, Any]
    """The arguments of the network's constructor."""


@dataclass(frozen=True)
class SavedModel:
    generator: SavedNetwork
    discriminator: SavedNetwork | None
    vocabulary: Vocabulary
    encoder: str
    decoding: DecodingOptions
    provenance: dict[str, Any]
    """The `config` that trained it, and the `validation` scores of its epoch."""

    def save(self, folder: Folder) -> None:
        """The manifest is removed first and written last, so a half-written model never loads."""
        folder.remove(MODEL.manifest)
        folder.write(_GENERATOR, self.generator.weights)
        if self.discriminator:
            folder.write(_DISCRIMINATOR, self.discriminator.weights)
        folder.write_manifest(
            MODEL,
            {
                "encoder": self.encoder,
                "generator": self.generator.architecture,
                "discriminator": self.discriminator and self.discriminator.architecture,
                "decoding": {name: getattr(self.decoding, name) for name in _STORED_OPTIONS},
                "provenance": self.provenance,
                "unit": self.vocabulary.unit,
                "vocabulary": self.vocabulary.words,
            },
        )

    @classmethod
    def load(cls, folder: Folder) -> "SavedModel":
        if not folder.has(MODEL.manifest) and (folder / "model").has(MODEL.manifest):
            raise UserError(f"{folder} is a run. Its model is {folder / 'model'}.")
        try:
            manifest = folder.read_manifest(MODEL)
            sizes = manifest["discriminator"]
            return cls(
                SavedNetwork(folder.read(_GENERATOR), manifest["generator"]),
                sizes and SavedNetwork(folder.read(_DISCRIMINATOR), sizes),
                Vocabulary(manifest["vocabulary"], manifest["unit"]),
                manifest["encoder"],
                DecodingOptions(**manifest["decoding"]),
                manifest["provenance"],
            )
        except KeyError as error:
            raise UserError(f"{folder}/{MODEL.manifest} lacks {error}. Restore it.") from None

    def tokenizer(self) -> Tokenizer:
        return self.vocabulary

    def build_generator(self) -> Generator:
        generator = LSTMGenerator(self.vocabulary, **self.generator.architecture)
        return _with_weights(generator, self.generator.weights, _GENERATOR)

    def frozen_generator(self, device: torch.device) -> Generator:
        return freeze(self.build_generator(), device, compute_dtype(device))

    def frozen_discriminator(self, device: torch.device) -> Discriminator | None:
        if not self.discriminator:
            return None
        discriminator = Discriminator(len(self.vocabulary), **self.discriminator.architecture)
        _with_weights(discriminator, self.discriminator.weights, _DISCRIMINATOR)
        return freeze(discriminator, device, compute_dtype(device))

    def check_encoder(self, encoder: str, dataset: Folder) -> None:
        if encoder != self.encoder:
            raise UserError(
                f"The model was trained on features from {self.encoder}, but {dataset} has those "
                f"of {encoder}. Prepare the data with --encoder {self.encoder}."
            )


def _with_weights(model: Model, weights: bytes, file: str) -> Model:
    try:
        model.load_state_dict(safetensors.torch.load(weights))
    except (SafetensorError, RuntimeError) as error:
        raise UserError(
            f"{file} is damaged or belongs to another model. Copy the model's folder again. "
            f"({error})"
        ) from None
    return model
