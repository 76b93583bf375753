"""The model folder: the weights as safetensors, and JSON with all else that captioning needs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError

from rlcap.data.vocabulary import Vocabulary
from rlcap.generators.decoding import Decoding
from rlcap.generators.lstm.generator import Generator
from rlcap.models.discriminator import Discriminator
from rlcap.runtime.devices import Model, compute_dtype, freeze
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, Kind

MODEL = Kind("model", version=2)
_GENERATOR, _DISCRIMINATOR = "model.safetensors", "discriminator.safetensors"
_DECODING = ("method", "beam", "length_bonus")


class Network(NamedTuple):
    weights: bytes
    """Its state, as safetensors."""
    architecture: dict[str, Any]
    """The arguments that build it."""


@dataclass(frozen=True)
class SavedModel:
    generator: Network
    discriminator: Network | None
    vocabulary: Vocabulary
    encoder: str
    decoding: Decoding
    provenance: dict[str, Any]
    """The `config` that trained it, and the `validation` record of its epoch."""

    def save(self, folder: Folder) -> None:
        """The manifest comes last, so a folder is never a model with parts of two."""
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
                "decoding": {name: getattr(self.decoding, name) for name in _DECODING},
                "provenance": self.provenance,
                "unit": self.vocabulary.unit,
                "vocabulary": self.vocabulary.words,
            },
        )

    @classmethod
    def load(cls, folder: Folder) -> "SavedModel":
        if not folder.has(MODEL.manifest) and (folder / "model").has(MODEL.manifest):
            raise UserError(f"{folder} is a run. Its model is {folder / 'model'}.")
        about = folder.read_manifest(MODEL)
        try:
            if about["format_version"] == 1:
                about |= {"discriminator": None, "decoding": {"beam": about["beam"]}}
            sizes = about["discriminator"]
            return cls(
                Network(folder.read(_GENERATOR), about["generator"]),
                sizes and Network(folder.read(_DISCRIMINATOR), sizes),
                Vocabulary(about["vocabulary"], about["unit"]),
                about["encoder"],
                Decoding(**about["decoding"]),
                about["provenance"],
            )
        except KeyError as error:
            raise UserError(f"{folder}/{MODEL.manifest} lacks {error}. Restore it.") from None

    def build_generator(self) -> Generator:
        return self._build(Generator, self.generator, _GENERATOR)

    def frozen(self, device: torch.device) -> tuple[Generator, Discriminator | None]:
        """Both networks, ready for inference."""
        dtype = compute_dtype(device)
        generator = freeze(self.build_generator(), device, dtype)
        if not self.discriminator:
            return generator, None
        discriminator = self._build(Discriminator, self.discriminator, _DISCRIMINATOR)
        return generator, freeze(discriminator, device, dtype)

    def _build(self, kind: type[Model], network: Network, name: str) -> Model:
        model = kind(len(self.vocabulary), **network.architecture)
        try:
            model.load_state_dict(safetensors.torch.load(network.weights))
        except (SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{name} is damaged or belongs to another model. Copy the model's folder again. "
                f"({error})"
            ) from None
        return model

    def check_encoder(self, encoder: str, dataset: Folder) -> None:
        if encoder != self.encoder:
            raise UserError(
                f"The model was trained on features from {self.encoder}, but {dataset} has those "
                f"of {encoder}. Prepare the data with --encoder {self.encoder}."
            )
