"""The model folder: weights as safetensors, and JSON with everything else that captioning needs."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from rlcap.data.training_record import TrainingRecord
from rlcap.data.vocabulary import SPECIAL_WORDS, Vocabulary
from rlcap.generators.building import (
    Architecture,
    base_of,
    build_generator,
    build_tokenizer,
)
from rlcap.generators.confidence import ConfidenceFit
from rlcap.generators.interface import Generator, Tokenizer
from rlcap.generators.options import DecodingOptions
from rlcap.generators.vlm.architecture import adapter_config, vlm_architecture
from rlcap.models.discriminator import Discriminator
from rlcap.models.encoder_names import (
    DEFAULT_IMAGE_TEXT_MODEL,
    BaseModelId,
    encoder_name,
    is_siglip,
    is_vlm,
    same_encoder,
    short_name,
)
from rlcap.models.vlm.files import pin
from rlcap.runtime.devices import compute_dtype, copy_weights, freeze
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import MODEL

_GENERATOR_FILES = {"lstm": "model.safetensors", "vlm": "adapter_model.safetensors"}
_DISCRIMINATOR_FILE = "discriminator.safetensors"
_RECORD_FILE = "trained_on.safetensors"
_CONFIDENCE_FILE = "confidence.safetensors"
_ADAPTER_CONFIG = "adapter_config.json"
_STORED_OPTIONS = (
    "method",
    "beam",
    "length_bonus",
    "ban",
    "max_characters",
    "candidates",
    "samples",
)
_UNTRAINED_MAX_LENGTH = 128


class SavedNetwork(NamedTuple):
    weights: bytes
    """A safetensors file. It is empty for a base model that has not been trained."""
    architecture: Architecture


@dataclass(frozen=True)
class SavedModel:
    generator: SavedNetwork
    discriminator: SavedNetwork | None
    vocabulary: Vocabulary
    """The words that D reads."""
    encoder: str
    decoding: DecodingOptions
    provenance: dict[str, Any]
    """The `config` that trained it, and its epoch's scores: `validation` by its own decoding, and
    `beam_validation` by beam search."""
    record: TrainingRecord = field(default_factory=TrainingRecord.empty)
    confidence: ConfidenceFit | None = None
    """Without a fit, captions get the confidence of `confidence.PRIOR`."""
    image_text_model: str | None = None
    """That of its dataset. One from a folder is named only if the model reranks with it."""

    @property
    def reranker(self) -> str:
        """The image-text model that reranks its captions, if the decoding asks for that."""
        default = self.encoder if is_siglip(self.encoder) else DEFAULT_IMAGE_TEXT_MODEL
        return self.image_text_model or encoder_name(default)

    def save(self, folder: Folder) -> None:
        """The manifest is removed first and written last, so a half-written model never loads."""
        architecture = self.generator.architecture
        files = {_GENERATOR_FILES[architecture["kind"]]: self.generator.weights}
        files[_RECORD_FILE] = self.record.to_bytes()
        if self.discriminator:
            files[_DISCRIMINATOR_FILE] = self.discriminator.weights
        if self.confidence:
            files[_CONFIDENCE_FILE] = self.confidence.to_bytes()
        folder.remove(MODEL.manifest)
        for name, content in files.items():
            folder.write(name, content)
        if base := base_of(architecture):
            folder.write_json(_ADAPTER_CONFIG, adapter_config(base, architecture["rank"]))
        folder.write_manifest(
            MODEL,
            {
                "encoder": self.encoder,
                "image_text_model": self.image_text_model,
                "generator": architecture,
                "discriminator": self.discriminator and self.discriminator.architecture,
                "checksums": {name: _sha256(content) for name, content in files.items()},
                "decoding": {name: getattr(self.decoding, name) for name in _STORED_OPTIONS},
                "provenance": self.provenance,
                "unit": self.vocabulary.unit,
                "vocabulary": self.vocabulary.words,
            },
        )

    @classmethod
    def open(cls, name: PathLike) -> SavedModel:
        """A model folder, or else an untrained vision-language model by its name or folder."""
        folder = Folder.at(name)
        if folder.is_local and not (folder.has(MODEL.manifest) or folder.has("model")):
            base = encoder_name(folder.path if Path(folder.path).is_dir() else str(name))
            if is_vlm(base):
                return cls._untrained(pin(BaseModelId.parse(base)))
        return cls.load(folder)

    @classmethod
    def _untrained(cls, base: BaseModelId) -> SavedModel:
        generator = SavedNetwork(b"", vlm_architecture(base, None, 1, _UNTRAINED_MAX_LENGTH))
        no_words = Vocabulary(SPECIAL_WORDS, "word")
        return cls(generator, None, no_words, str(base), DecodingOptions(), {})

    @classmethod
    def load(cls, folder: Folder) -> SavedModel:
        if not folder.has(MODEL.manifest) and (folder / "model").has(MODEL.manifest):
            raise UserError(f"{folder} is a run. Its model is {folder / 'model'}.")

        def read(name: str) -> bytes:
            content = folder.read(name)
            if manifest["checksums"].get(name) not in (None, _sha256(content)):
                raise UserError(
                    f"{folder / name} is damaged: its checksum differs from the one in "
                    f"{MODEL.manifest}. Copy the model's folder again."
                )
            return content

        try:
            manifest = folder.read_manifest(MODEL)
            generator, discriminator = manifest["generator"], manifest["discriminator"]
            return cls(
                SavedNetwork(read(_GENERATOR_FILES[generator["kind"]]), generator),
                discriminator and SavedNetwork(read(_DISCRIMINATOR_FILE), discriminator),
                Vocabulary(manifest["vocabulary"], manifest["unit"]),
                manifest["encoder"],
                DecodingOptions(**manifest["decoding"]),
                manifest["provenance"],
                TrainingRecord.from_bytes(read(_RECORD_FILE))
                if _RECORD_FILE in manifest["checksums"]
                else TrainingRecord.empty(complete=False),
                _parse_confidence(read(_CONFIDENCE_FILE))
                if _CONFIDENCE_FILE in manifest["checksums"]
                else None,
                manifest["image_text_model"],
            )
        except KeyError as error:
            raise UserError(f"{folder}/{MODEL.manifest} lacks {error}. Restore it.") from None

    def tokenizer(self) -> Tokenizer:
        return build_tokenizer(self.generator.architecture, self.vocabulary)

    def generator_weights(self) -> dict[str, Tensor]:
        file = _GENERATOR_FILES[self.generator.architecture["kind"]]
        return _parse(self.generator.weights, file)

    def frozen_generator(self, device: torch.device) -> Generator:
        architecture, dtype = self.generator.architecture, compute_dtype(device)
        generator = build_generator(architecture, self.vocabulary, dtype)
        if self.generator.weights:
            targets = generator.trainable() | generator.constants()
            _copy(targets, self.generator_weights(), _GENERATOR_FILES[architecture["kind"]])
        freeze(generator, device, dtype).fix_weights()
        return generator

    def frozen_discriminator(self, device: torch.device) -> Discriminator | None:
        if not self.discriminator:
            return None
        discriminator = Discriminator(len(self.vocabulary), **self.discriminator.architecture)
        weights = _parse(self.discriminator.weights, _DISCRIMINATOR_FILE)
        _copy(discriminator.state_dict(), weights, _DISCRIMINATOR_FILE)
        return freeze(discriminator, device, compute_dtype(device))

    def check_encoder(self, encoder: str, dataset: Folder) -> None:
        if same_encoder(encoder, self.encoder):
            return
        ours, theirs = short_name(self.encoder), short_name(encoder)
        if ours == theirs:
            ours, theirs = self.encoder, f"other files under that name, {encoder}"
        raise UserError(
            f"The model was trained on features from {ours}, but {dataset} has those of {theirs}. "
            f"Prepare the data with --encoder {ours}."
        )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _parse(weights: bytes, file: str) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(weights)
    except SafetensorError as error:
        raise _wrong_file(file, str(error)) from None


def _parse_confidence(content: bytes) -> ConfidenceFit:
    try:
        return ConfidenceFit.from_bytes(content)
    except (SafetensorError, KeyError) as error:
        raise _wrong_file(_CONFIDENCE_FILE, str(error)) from None


def _copy(targets: dict[str, Any], weights: dict[str, Tensor], file: str) -> None:
    for name in sorted(targets.keys() | weights.keys()):
        if name not in targets or name not in weights or targets[name].shape != weights[name].shape:
            raise _wrong_file(file, f"{name} does not fit")
    copy_weights(targets.values(), map(weights.__getitem__, targets))


def _wrong_file(file: str, reason: str) -> UserError:
    return UserError(
        f"{file} is damaged, or belongs to another model than {MODEL.manifest} describes "
        f"({reason}). Copy the model's folder again."
    )
