"""Every setting of a run, as one validated tree. docs/config.md is generated from it."""

from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _yes_is_not_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise PydanticCustomError("switch", "This setting is not a switch")
        return value


class Data(Section):
    path: str | None = None
    """A prepared dataset. `--data` sets it, and it overrides the rest of this section."""
    source: str | None = None
    """What to prepare into `RUN/data` otherwise: anything that `rlcap prepare` takes."""
    encoder: str = "dinov2"
    """The encoder for `source`: `vgg16`, `dinov2` or a timm name."""
    subset: tuple[PositiveInt, PositiveInt] | None = None
    """How many of `source`'s training and validation photos to keep. With null, all."""


class Schedule(Section):
    generator_pretrain_epochs: NonNegativeInt = 8
    """Epochs of G by maximum likelihood. An epoch is one pass over the training images."""
    discriminator_pretrain_epochs: NonNegativeInt = 4
    """Epochs of D against the best pre-trained G."""
    adversarial_epochs: NonNegativeInt = 10
    """The paper's N: rounds of training G and then D."""
    generator_epochs: PositiveFloat = 1
    """The paper's g: epochs of G by policy gradient in each round. It may be a fraction."""
    discriminator_epochs: NonNegativeFloat = 0.5
    """The paper's d: epochs of D in each round. It may be a fraction."""
    turn_batches: PositiveInt | None = 8
    """Batches of G before D gets its share of the round. With null, G finishes its epochs first."""


class Generator(Section):
    embedding: PositiveInt = 256
    """Width of the word embedding, which the image, attention and the output layer share."""
    hidden: PositiveInt = 512
    """Width of the LSTM."""
    layers: PositiveInt = 1
    """Layers of the LSTM."""
    dropout: float = Field(default=0.4, ge=0, lt=1)
    """Share of units dropped in training."""
    attention_heads: NonNegativeInt = 4
    """Heads that attend over the image's grid. With 0, G sees only the image's vector."""
    max_length: int = Field(default=20, ge=2, le=512)
    """Most tokens in a caption, the end token included. Longer training captions are cut."""

    @model_validator(mode="after")
    def _heads_divide_the_embedding(self) -> Self:
        if self.attention_heads and self.embedding % self.attention_heads:
            raise ValueError("embedding must be a multiple of attention_heads")
        return self


class Discriminator(Section):
    embedding: PositiveInt = 64
    """Width of the word embedding."""
    filters: dict[PositiveInt, PositiveInt] = Field(
        default={1: 128, 2: 128, 3: 128, 4: 128}, min_length=1
    )
    """Number of filters for each window width."""
    dropout: float = Field(default=0.25, ge=0, lt=1)
    """Share of units dropped in training."""
    sees_image: bool = True
    """Whether D also judges the match with the image, learning from mismatched pairs."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's rate."""


class Pretraining(Section):
    learning_rate: PositiveFloat = 2e-3
    """AdamW's rate. It is constant, so a shorter pre-training is a prefix of a longer one."""
    weight_decay: NonNegativeFloat = 0.1
    """AdamW's weight decay."""


class Policy(Section):
    estimator: Literal["leave_one_out", "monte_carlo"] = "leave_one_out"
    """How tokens get their credit for the reward."""
    samples: PositiveInt = 5
    """Captions sampled for each image."""
    completions: PositiveInt = 16
    """Completions of each prefix, for `monte_carlo`."""
    learning_rate: PositiveFloat = 3e-4
    """Adam's rate."""
    likelihood_weight: NonNegativeFloat = 0.1
    """Weight of the likelihood of one human caption for each image, added to the policy's loss."""
    max_lag: NonNegativeInt = 0
    """How many updates old the weights may be that the rollout actors sample from."""

    @model_validator(mode="after")
    def _has_others_to_compare_with(self) -> Self:
        if self.estimator == "leave_one_out" and self.samples < 2:
            raise ValueError("leave_one_out needs at least 2 samples")
        return self


class Reward(Section):
    discriminator: NonNegativeFloat = 0.3
    """Weight of D's probability that a person wrote the caption. With 0, D is not trained."""
    cider: NonNegativeFloat = 0.7
    """Weight of CIDEr-D against the image's human captions."""

    @model_validator(mode="after")
    def _pays_something(self) -> Self:
        if not self.discriminator and not self.cider:
            raise ValueError("at least one weight must be above 0")
        return self


class Validation(Section):
    metric: Literal["CIDEr", "Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L"] = "CIDEr"
    """The score that chooses the best epoch and the best trial."""
    beam: int = Field(default=3, ge=1, le=100)
    """Beam width, which also becomes the model's default."""
    images: int = Field(default=5000, ge=2)
    """Most validation images to score after each epoch."""


class Resources(Section):
    rollout_actors: PositiveInt = 1
    """Rollout actors of a run or trial. They divide each batch among them."""
    cpus: PositiveInt | None = None
    """CPUs of a run or trial. With null, the trials that run at once share all there are."""
    gpus: NonNegativeFloat | None = None
    """GPUs of a run or trial: a fraction or a whole number. With null, 1 if there are any."""

    @model_validator(mode="after")
    def _gpus_can_be_reserved(self) -> Self:
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise ValueError("gpus above 1 must be a whole number")
        return self


class Search(Section):
    space: dict[str, list[Any]] = {}
    """The values to try for each dotted key, such as `schedule.adversarial_epochs: [2, 4]`."""
    trials: PositiveInt | None = None
    """How many combinations to try, drawn without repeats. With null, all of them."""


class Config(Section):
    seed: int = 0
    """Decides the first weights, the order of the data, dropout and every sampled token."""
    batch_size: int | None = Field(default=None, ge=2)
    """Images in a batch. With null, 32, or fewer so that an epoch has 40 batches, down to 4."""
    min_count: PositiveInt | None = None
    """How often a word must occur to be in the vocabulary. With null, 5 times, or fewer if over 5%
    of the training text would be unknown."""
    start_from: str | None = None
    """A model folder to continue from. It fixes G's layers and widths, and gains the new words."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Number format of training's matrix products. `auto` is bfloat16 where it is native."""
    data: Data = Data()
    schedule: Schedule = Schedule()
    generator: Generator = Generator()
    discriminator: Discriminator = Discriminator()
    pretraining: Pretraining = Pretraining()
    policy: Policy = Policy()
    reward: Reward = Reward()
    validation: Validation = Validation()
    resources: Resources = Resources()
    search: Search = Search()

    @model_validator(mode="after")
    def _has_a_generator_to_start_with(self) -> Self:
        if not self.schedule.generator_pretrain_epochs and not self.start_from:
            raise ValueError("schedule.generator_pretrain_epochs can be 0 only with start_from")
        return self
