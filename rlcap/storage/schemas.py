"""What each stored JSON file must hold. Import this lazily, since pydantic is slow to import.

The schemas only check: readers go on with the plain JSON. Unknown fields are allowed, except
among a constructor's arguments.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

_MAX_NUMBER = 1e100  # plots overflow near the limit of a float
# A network with up to this many weights is cheap to build and then compare with its file.
_CHEAP_WEIGHTS = 20_000_000
_METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr")


def _is_too_large(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) > _MAX_NUMBER


def _not_too_large(value: Any) -> Any:
    if _is_too_large(value):
        raise ValueError("the number is too large")
    return value


Count = Annotated[int, Field(ge=0, le=10**9)]
Size = Annotated[int, Field(ge=1, le=2**20)]
Number = Annotated[float, Field(allow_inf_nan=False), AfterValidator(_not_too_large)]
NonNegative = Annotated[Number, Field(ge=0)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
MaxLength = Annotated[int, Field(ge=1, le=4096)]
SettingKey = Annotated[str, Field(pattern=r"^[\w.]+$")]
SettingValue = Annotated[Any, AfterValidator(_not_too_large)]


class Schema(BaseModel):
    """A field whose default is None may be absent, but is null only if its type says so."""

    model_config = ConfigDict(strict=True, extra="allow", defer_build=True)


class Arguments(Schema):
    model_config = ConfigDict(extra="forbid")


def _optional() -> Any:
    return Field(default=None)


# model.json


class LSTMArchitecture(Arguments):
    kind: str
    tokens: Annotated[list[str], Field(min_length=3)] | None
    vector_size: Size
    grid_shape: list[Annotated[int, Field(ge=0, le=2**20)]] = Field(min_length=2, max_length=2)
    embedding: Size
    hidden: Size
    layers: int = Field(ge=1, le=1024)
    dropout: Dropout
    attention_heads: Count
    max_length: MaxLength

    @model_validator(mode="after")
    def _heads_divide_the_embedding(self) -> Self:
        if self.attention_heads and self.embedding % self.attention_heads:
            raise ValueError("embedding must be a multiple of attention_heads")
        return self

    def min_weights(self, words: int) -> int:
        inputs = (
            (len(self.tokens) if self.tokens else words)
            + self.vector_size
            + (sum(self.grid_shape) if self.attention_heads else 0)
        )
        attention = 2 * self.embedding**2 if self.attention_heads else 0
        recurrent = 4 * self.hidden * (self.embedding + (2 * self.layers - 1) * self.hidden)
        start = 2 * self.layers * self.hidden * self.embedding
        return inputs * self.embedding + attention + recurrent + start


class PretrainedBase(Arguments):
    name: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    revision: str = Field(pattern=r"^[0-9a-f]*$")
    checksum: str = Field(pattern=r"^[0-9a-f]*$")


class VLMArchitecture(Arguments):
    kind: str
    base: PretrainedBase
    prompt: str = Field(max_length=10_000)
    rank: int = Field(ge=1, le=1024)
    max_length: MaxLength


class DiscriminatorArchitecture(Arguments):
    vector_size: Size
    embedding: Size
    filters: dict[Annotated[str, Field(pattern=r"^[1-9][0-9]{0,3}$")], Size] = Field(min_length=1)
    dropout: Dropout
    sees_image: bool

    def min_weights(self, words: int) -> int:
        windows = sum(int(width) * count for width, count in self.filters.items())
        image = 256 * self.vector_size if self.sees_image else 0
        return (words + windows) * self.embedding + 2 * sum(self.filters.values()) ** 2 + image


class GeneratorKind(Schema):
    kind: Literal["lstm", "vlm"]


class Decoding(Arguments):
    method: Literal["beam", "sample", "consensus"] = _optional()
    beam: int = Field(ge=1, le=100)
    length_bonus: float = Field(default=0, ge=-10, le=10)


class ModelManifest(Schema):
    encoder: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    vocabulary: list[str] = Field(min_length=2)
    unit: Literal["word", "character"]
    generator: Any
    discriminator: DiscriminatorArchitecture | None
    checksums: dict[str, str]
    decoding: Decoding
    provenance: dict[str, Any]

    @field_validator("generator")
    @classmethod
    def _by_kind(cls, generator: Any) -> Schema:
        is_lstm = GeneratorKind.model_validate(generator).kind == "lstm"
        return (LSTMArchitecture if is_lstm else VLMArchitecture).model_validate(generator)

    @model_validator(mode="after")
    def _sizes_fit_the_files(self, info: ValidationInfo) -> Self:
        """Building a network far larger than its file could exhaust the memory."""
        files = {"generator": "model.safetensors", "discriminator": "discriminator.safetensors"}
        for field, file in files.items():
            network = getattr(self, field)
            if not isinstance(network, LSTMArchitecture | DiscriminatorArchitecture):
                continue
            weights = network.min_weights(len(self.vocabulary))
            if weights > _CHEAP_WEIGHTS and info.context and 2 * weights > info.context(file):
                sizes = ", ".join(f"{k} {v}" for k, v in network if k != "tokens")
                raise ValueError(
                    f"the sizes in {field} ({sizes}) need more weights than {file} holds"
                )
        return self


# run.json


class RunManifest(Schema):
    """The settings listed here are read directly. `config.files` can check all the others."""

    command: Literal["train", "tune"]
    trials: Any
    dataset: str
    named: str | None = None
    given: list[str] = _optional()
    encoder: str | None = Field(default=None, alias="data.encoder")
    kind: Literal["auto", "lstm", "vlm"] = Field(alias="generator.kind")
    generator_pretrain_epochs: Count = Field(alias="schedule.generator_pretrain_epochs")
    discriminator_pretrain_epochs: Count = Field(alias="schedule.discriminator_pretrain_epochs")
    adversarial_epochs: Count = Field(alias="schedule.adversarial_epochs")
    generator_epochs: NonNegative = Field(alias="schedule.generator_epochs")
    discriminator_epochs: NonNegative = Field(alias="schedule.discriminator_epochs")

    @field_validator("trials")
    @classmethod
    def _listed_or_described(cls, trials: Any) -> Any:
        if not isinstance(trials, list | str):
            raise ValueError("it should be a list or a string")
        return trials


# history.json

_VALIDATION_FIELDS: dict[str, Any] = {
    f"val/{name}": (Number, ...) for name in (*_METRICS, "vocabulary", "distinct")
}
Validation = create_model("Validation", __base__=Schema, captions=list[str], **_VALIDATION_FIELDS)


class Epoch(Schema):
    stage: Literal["start", "pre-train G", "pre-train D", "adversarial"]
    epoch: Count
    seconds: NonNegative = Field(alias="seconds/epoch")

    @model_validator(mode="after")
    def _has_numeric_metrics(self) -> Self:
        """A field with a slash in its name is a metric. Every epoch of G is also validated."""
        fields = self.model_extra or {}
        for name, value in fields.items():
            if "/" in name and (type(value) not in (int, float) or _is_too_large(value)):
                raise ValueError(f"{name} should be a number of ordinary size")
        if self.stage != "pre-train D":
            Validation.model_validate(fields)
        return self


# result.json


class BestEpoch(Epoch):
    stage: Literal["start", "pre-train G", "adversarial"]


class Photo(Schema):
    path: str
    references: list[str] = Field(min_length=1)


class GalleryPhoto(Photo):
    before: str
    after: str
    CIDEr: Number = _optional()


class PairedTest(Schema):
    difference: Number
    interval: list[Number] = Field(min_length=2, max_length=2)


class Trial(Schema):
    trial: Count
    settings: dict[SettingKey, SettingValue]
    status: str
    score: Number | None
    seconds: NonNegative
    seconds_alone: NonNegative = _optional()
    lead: PairedTest = _optional()

    @model_validator(mode="after")
    def _has_a_score_once_ended(self) -> Self:
        if self.score is None and (self.lead or self.status in ("done", "pruned")):
            raise ValueError("score should be a number, since the trial has ended")
        return self


class Result(Schema):
    metric: Literal["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
    score: Number
    model: BestEpoch
    pretrained: BestEpoch
    validation_images: Count
    adversarial_epochs: Count
    examples: list[Photo]
    gallery: dict[str, list[GalleryPhoto]] = _optional()
    gain: dict[str, PairedTest] = _optional()
    trial: Count = _optional()
    trials: list[Trial] = _optional()
    out_of_time: bool = False

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.gain is not None and self.metric not in self.gain:
            raise ValueError(f"gain.{self.metric} is missing")
        for name in ("model", "pretrained"):
            if self.gallery is None and len(getattr(self, name).captions) != len(self.examples):
                raise ValueError(f"{name}.captions should have one caption for each of examples")
        if self.trial is not None or self.trials is not None:
            self._check_trials()
        return self

    def _check_trials(self) -> None:
        if self.trial not in range(1, len(self.trials or ()) + 1):
            raise ValueError("trial should be the number of one of trials")
        compared = any(trial.lead for trial in self.trials)
        for index, trial in enumerate(self.trials):
            if trial.settings.keys() != self.trials[0].settings.keys():
                raise ValueError(f"trials.{index}.settings has other keys than trials.0.settings")
            if compared and trial.seconds_alone is None:
                raise ValueError(f"trials.{index}.seconds_alone is missing")


SCHEMAS: dict[str, Any] = {
    "model.json": ModelManifest,
    "run.json": RunManifest,
    "result.json": Result,
    "history.json": Annotated[list[Epoch], Field(min_length=1)],
    "captions.json": list[str],
    "proposed.json": list[dict[str, Number]],
    "thumbnails.json": dict[str, Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]+$")]],
    "digests.json": dict[str, Annotated[list[Any], Field(min_length=3)]],
}
"""By file name. The manifests of datasets, experiments and caches hold only a format version."""
