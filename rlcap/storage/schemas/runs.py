"""The schemas of a run's manifest, history and result."""

from typing import Any, Literal, Self, get_args

from pydantic import (
    Field,
    create_model,
    field_validator,
    model_validator,
)

from rlcap.storage.schemas.fields import (
    Count,
    NonNegative,
    Number,
    Schema,
    SettingKey,
    SettingValue,
    is_too_large,
    optional,
)

_Metric = Literal["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "CIDEr"]
_METRICS = get_args(_Metric)

# run.json


class RunManifest(Schema):
    """The settings listed here are read directly. `config.files` can check all the others."""

    command: Literal["train", "tune"]
    trials: Any
    dataset: str
    named: str | None = None
    given: list[str] = optional()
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
_FLOOR_FIELDS: dict[str, Any] = {f"val/{name}": (Number, ...) for name in _METRICS} | {
    f"val/{name}": (Number, None) for name in ("vocabulary", "distinct", "function", "objective")
}
Floor = create_model("Floor", __base__=Schema, **_FLOOR_FIELDS)


class Epoch(Schema):
    stage: Literal["start", "pre-train G", "pre-train D", "adversarial"]
    epoch: Count
    seconds: NonNegative = Field(alias="seconds/epoch")
    collapsed: bool = False

    @model_validator(mode="after")
    def _has_numeric_metrics(self) -> Self:
        """A field with a slash in its name is a metric. Every epoch of G is also validated."""
        fields = self.model_extra or {}
        for name, value in fields.items():
            if "/" in name and (type(value) not in (int, float) or is_too_large(value)):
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
    CIDEr: Number = optional()


class PairedTest(Schema):
    difference: Number
    interval: list[Number] = Field(min_length=2, max_length=2)
    standard_error: NonNegative = optional()
    candidates: Count = optional()


class Trial(Schema):
    trial: Count
    settings: dict[SettingKey, SettingValue]
    status: str
    score: Number | None
    curve_score: Number | None = None
    epochs: Count = optional()
    seconds: NonNegative
    seconds_alone: NonNegative = optional()
    lead: PairedTest = optional()

    @model_validator(mode="after")
    def _has_a_score_once_ended(self) -> Self:
        if self.score is None and (self.lead or self.status in ("done", "pruned")):
            raise ValueError("score should be a number, since the trial has ended")
        return self


class Result(Schema):
    metric: Literal[_Metric, "objective"]
    base_metric: _Metric = optional()
    decoding: Literal["beam", "rerank", "consensus"] = optional()
    score: Number
    model: BestEpoch
    pretrained: BestEpoch
    validation_images: Count
    adversarial_epochs: Count
    examples: list[Photo]
    gallery: dict[str, list[GalleryPhoto]] = optional()
    gain: dict[str, PairedTest] = optional()
    floors: dict[Literal["nearest", "untrained"], Floor] = optional()  # type: ignore[valid-type]
    trial: Count = optional()
    trial_metric: Literal[_Metric, "objective"] = optional()
    trials: list[Trial] = optional()
    out_of_time: bool = False

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.gain is not None and self.metric not in self.gain:
            raise ValueError(f"gain.{self.metric} is missing")
        if self.metric == "objective" and not self.base_metric:
            raise ValueError("base_metric is missing")
        for name in ("model", "pretrained"):
            for score in ("val/function", "val/objective") if self.metric == "objective" else ():
                if score not in getattr(self, name).model_extra:
                    raise ValueError(f"{name}.{score} is missing")
            if self.gallery is None and len(getattr(self, name).captions) != len(self.examples):
                raise ValueError(f"{name}.captions should have one caption for each of examples")
        if self.trial is not None or self.trials is not None:
            self._check_trials()
        return self

    def _check_trials(self) -> None:
        if self.trial not in range(1, len(self.trials or ()) + 1):
            raise ValueError("trial should be the number of one of trials")
        for index, trial in enumerate(self.trials):
            if trial.settings.keys() != self.trials[0].settings.keys():
                raise ValueError(f"trials.{index}.settings has other keys than trials.0.settings")
