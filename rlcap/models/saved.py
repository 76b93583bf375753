"""The model folder: G's weights as safetensors, and JSON with all else that captioning needs."""

from dataclasses import dataclass
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from rlcap.data.vocabulary import Vocabulary
from rlcap.errors import UserError
from rlcap.models.generator import Generator
from rlcap.storage import Folder, Kind

MODEL = Kind("model", version=1)
_WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class SavedModel:
    weights: bytes
    """G's float32 state, as safetensors."""
    architecture: dict[str, Any]
    """The arguments that build its `Generator`."""
    vocabulary: Vocabulary
    encoder: str
    beam: int
    provenance: dict[str, Any]
    """The `config` that trained it, and the `validation` record of its epoch."""

    def save(self, folder: Folder) -> None:
        folder.write(_WEIGHTS, self.weights)
        folder.write_manifest(
            MODEL,
            {
                "encoder": self.encoder,
                "generator": self.architecture,
                "beam": self.beam,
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
            return cls(
                folder.read(_WEIGHTS),
                about["generator"],
                Vocabulary(about["vocabulary"], about["unit"]),
                about["encoder"],
                about["beam"],
                about["provenance"],
            )
        except KeyError as error:
            raise UserError(f"{folder}/{MODEL.manifest} lacks {error}. Restore it.") from None

    def generator(self) -> Generator:
        generator = Generator(len(self.vocabulary), **self.architecture)
        try:
            generator.load_state_dict(safetensors.torch.load(self.weights))
        except (SafetensorError, RuntimeError) as error:
            raise UserError(
                f"{_WEIGHTS} is damaged or belongs to another model. Copy the model's folder "
                f"again. ({error})"
            ) from None
        return generator

    def check_encoder(self, encoder: str, dataset: Folder) -> None:
        if encoder != self.encoder:
            raise UserError(
                f"The model was trained on features from {self.encoder}, but {dataset} has those "
                f"of {encoder}. Prepare the data with --encoder {self.encoder}."
            )
