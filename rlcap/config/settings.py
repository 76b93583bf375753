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

MAX_LENGTH = 512
"""The highest limit on a caption's tokens."""


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise PydanticCustomError("switch", "This setting does not take true or false")
        return value


class Data(Section):
    path: str | None = None
    """A prepared dataset. `--data` sets it, and it overrides the rest of this section."""
    source: str | None = None
    """Without `path`, what to prepare into `RUN/data`: any source of `rlcap prepare`."""
    encoder: str | None = None
    """[The encoder](data.md#encoders) for `source`. With null, `smolvlm`, or `siglip2` for an
    LSTM."""
    subset: tuple[PositiveInt, PositiveInt] | None = None
    """How many of `source`'s training and validation photos to keep. With null, all."""


class Schedule(Section):
    generator_pretrain_epochs: NonNegativeInt = 10
    """Epochs of G by maximum likelihood. An epoch is one pass over the training images."""
    discriminator_pretrain_epochs: NonNegativeInt = 4
    """Epochs of D against the best pre-trained G."""
    adversarial_epochs: NonNegativeInt = 8
    """The paper's N: rounds of training G and then D."""
    generator_epochs: PositiveFloat = 1
    """The paper's g: epochs of G by policy gradient in each round. It may be a fraction."""
    discriminator_epochs: NonNegativeFloat = 0.25
    """The paper's d: epochs of D in each round. It may be a fraction."""
    turn_batches: PositiveInt | None = 8
    """How many batches G trains on before D's turn. With null, G finishes its round first."""
    epoch_images: PositiveInt | None = None
    """Makes an epoch this many images, rounded up to whole batches. The next epoch continues with
    the remaining images."""


class Generator(Section):
    kind: Literal["auto", "vlm", "lstm"] = "auto"
    """A pre-trained vision-language model, or an LSTM. `auto` follows `start_from`, then any
    setting below that only one kind has, and then the dataset's encoder."""
    prompt: str | None = Field(default=None, max_length=2000)
    """What the pre-trained generator is asked. With null, "Write a short caption.", or the prompt
    of `start_from`."""
    rank: int = Field(default=16, ge=1, le=1024)
    """Rank of the pre-trained generator's LoRA adapters."""
    embedding: PositiveInt = 256
    """Width of the LSTM's word embedding, which the image, attention and the output layer share."""
    hidden: PositiveInt = 256
    """Width of the LSTM."""
    layers: PositiveInt = 1
    """Layers of the LSTM."""
    dropout: float = Field(default=0.25, ge=0, lt=1)
    """Share of the LSTM's units dropped in pre-training."""
    attention_heads: NonNegativeInt = 4
    """The LSTM's attention heads over the image's grid. With 0, it sees only the image's vector."""
    word_match: bool = True
    """Whether the LSTM uses [each word's match with the photo](method.md#the-word-match). It needs
    a SigLIP encoder. With `start_from`, it does as that model does."""
    keep_spelling: bool = True
    """Whether the LSTM learns captions as typed. Otherwise it learns the words that scoring sees,
    in lower case and without punctuation. With `start_from`, it does as that model does."""
    max_length: int | None = Field(default=None, ge=2, le=MAX_LENGTH)
    """Most tokens in a caption, including the end token. With null, enough for the longest training
    caption, unless that is over three times the 99th percentile. Longer ones are cut."""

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
    learning_rate: PositiveFloat = 2e-3
    """AdamW's rate."""
    weight_decay: NonNegativeFloat | None = None
    """AdamW's weight decay. With null, 0.1, and less in proportion above 200 batches an epoch."""
    max_accuracy: float | None = Field(default=0.8, gt=0.5, le=1)
    """D skips a batch of human and generated captions that it already tells apart better than
    this. With null, it never does."""


class Pretraining(Section):
    learning_rate: PositiveFloat = 3e-3
    """AdamW's rate. It is constant, so a shorter pre-training is a prefix of a longer one."""
    weight_decay: NonNegativeFloat | None = None
    """AdamW's weight decay. With null, 0.3, and less in proportion above 200 batches an epoch."""


class Policy(Section):
    estimator: Literal[
        "leave_one_out", "self_critical", "ppo", "monte_carlo", "monte_carlo_baseline"
    ] = "leave_one_out"
    """[How each token's advantage is estimated](method.md#estimators)."""
    samples: PositiveInt = 5
    """Captions sampled for each image."""
    temperature: float = Field(default=1, ge=0.1, le=2)
    """Of those samples, and of D's negatives. Below 1, they are nearer to what decoding writes."""
    uncaptioned_ratio: NonNegativeFloat = 1
    """How many of the dataset's [uncaptioned photos](method.md#uncaptioned-photos) join a batch for
    each captioned one."""
    completions: PositiveInt = 16
    """Completions of each prefix, for the two Monte Carlo estimators."""
    passes: int = Field(default=2, ge=2)
    """Updates on each batch of samples, for `ppo`."""
    learning_rate: PositiveFloat = 5e-4
    """AdamW's rate."""
    weight_decay: NonNegativeFloat | None = None
    """AdamW's weight decay. With null, 0.1, and less in proportion above 200 batches an epoch."""
    likelihood_weight: NonNegativeFloat = 0.05
    """Weight of the likelihood of one human caption for each image, added to the policy's loss."""
    kl_weight: NonNegativeFloat = 0
    """Penalty for each nat of a caption's KL divergence from the pre-trained G."""
    max_lag: NonNegativeInt = 7
    """How many updates behind the learner the rollout actors' weights may be. Above 0, sampling,
    G's updates and D's updates all run at once, and rewards come from D's previous turn."""

    @model_validator(mode="after")
    def _needs_two_samples(self) -> Self:
        if self.estimator in ("leave_one_out", "ppo") and self.samples < 2:
            raise ValueError(f"{self.estimator} needs at least 2 samples")
        return self


class Reward(Section):
    discriminator: NonNegativeFloat = 0.3
    """Weight of D's reward: its probability that a person wrote the caption, plus the match. With
    0, D is not trained."""
    match: NonNegativeFloat = 0
    """Weight within D's reward of [the image-text model's match](method.md#the-match), which is
    scaled to vary as much as CIDEr-D does. A dataset without that model has no match."""
    match_centering: float = Field(default=0, ge=0, le=1)
    """The share of the training photos' mean embedding that the match subtracts from a photo's.
    Words that suit every photo then earn less."""
    cider: NonNegativeFloat = 0.7
    """Weight of CIDEr-D against the image's human captions."""
    pseudo_references: int = Field(default=8, ge=1, le=100)
    """How many samples of the pre-trained G stand in for an uncaptioned photo's captions."""
    function: str | None = Field(default=None, pattern=r"^[\w.]+:[\w.]+$")
    """[Your own reward](method.md#your-own-reward), as `module:name`."""
    function_weight: NonNegativeFloat = 1
    """Its weight."""

    @model_validator(mode="after")
    def _needs_a_positive_weight(self) -> Self:
        if not (self.discriminator or self.cider or (self.function and self.function_weight)):
            raise ValueError("at least one weight must be above 0")
        return self


class Validation(Section):
    metric: Literal["CIDEr", "Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L"] = "CIDEr"
    """The score that chooses the best epoch and the best trial."""
    beam: int = Field(default=3, ge=1, le=100)
    """Width of the beam search that validates each epoch, and of the model's own."""
    images: int = Field(default=5000, ge=2)
    """Most validation images to score after each epoch."""
    unseen_only: bool = True
    """Whether to leave out the photos that this run or `start_from` trained on."""


class Decoding(Section):
    method: Literal["consensus", "rerank", "beam"] = "consensus"
    """How the saved model [writes captions](decoding.md) unless told otherwise. `rerank` gives way
    to `beam` if it scores no higher on validation, or if the dataset has no image-text model."""
    length_bonus: float = Field(default=0.6, ge=-10, le=10)
    """Added to a caption's log-probability for each word, in validation and in the saved model."""
    ban: list[str] = []
    """Phrases that no caption may contain: a [house rule](decoding.md#house-rules), which is saved
    with the model. Adversarial rounds penalise a sample that breaks one."""
    max_characters: PositiveInt | None = None
    """A house rule too: the most characters in a caption."""
    candidates: int = Field(default=6, ge=1, le=100)
    """How many captions [consensus](decoding.md#consensus) chooses among."""
    samples: int = Field(default=32, ge=8, le=1000)
    """How many samples it compares them with. Most of its time goes into these."""


class Resources(Section):
    rollout_actors: PositiveInt = 1
    """Rollout actors of a run or trial. They divide each batch among them."""
    learners: PositiveInt = 1
    """Learners of a run or trial. They divide each batch among them, and add up their gradients."""
    micro_batch: PositiveInt | None = None
    """Images that a learner takes at once, accumulating their gradients. It changes memory and
    speed, and the result only by rounding. With null, as many as fit."""
    cpus: PositiveInt | None = None
    """CPUs of a run or trial. With null, the trials that run at once share all there are."""
    gpus: NonNegativeFloat | None = None
    """GPUs of a run or trial: a fraction or a whole number. With null, 1 if there are any."""
    checkpoint_minutes: NonNegativeFloat = 5
    """An epoch that takes longer is also [saved on its way](recovery.md), about this often."""

    @model_validator(mode="after")
    def _gpus_can_be_reserved(self) -> Self:
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise ValueError("gpus above 1 must be a whole number")
        return self


class Search(Section):
    space: dict[str, list[Any] | dict[str, Any]] = {}
    """For each dotted key, a list of values or a range: `schedule.adversarial_epochs: [2, 4]`, or
    `policy.learning_rate: {low: 0.0001, high: 0.001, log: true}`."""
    method: Literal["random", "grid", "optuna"] = "random"
    """How trials are chosen."""
    trials: PositiveInt | None = None
    """How many to try, for `random` and `optuna`. With null, as many as there are combinations."""
    minutes: PositiveFloat | None = None
    """Stops the search after this long, once a trial is done. The same command resumes it."""
    concurrent: PositiveInt | None = None
    """Most trials that run at once. With null, as many as fit."""
    prune: bool = True
    """Whether to stop a trial that [cannot catch up](search.md#pruning) with the leader."""
    share_stages: bool = True
    """Whether trials take the epochs that they have in common from the stage cache."""


class Config(Section):
    seed: int = 0
    """Decides the first weights, the order of the data, dropout and every sampled token."""
    batch_size: int | None = Field(default=None, ge=2)
    """Images in a batch. With null, 32, or as few as 4 so that an epoch has 40 batches (75 for
    the pre-trained generator)."""
    min_count: PositiveInt | None = None
    """How often a word must occur to be known to D and to an LSTM. With null, 5 times, or fewer if
    over 5% of the training text would be unknown."""
    start_from: str | None = None
    """A model folder to continue from. G keeps its kind and sizes, and an LSTM gains new words."""
    cache: str | None = None
    """A folder for the [stage cache](search.md#the-stage-cache), to share between runs. With null,
    a search has its own and `train` has none."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Number format of training's matrix products. `auto` is bfloat16 where it is native. On
    another x86 CPU it is float32, with 8-bit integers for [the match](method.md#the-match)."""
    data: Data = Data()
    schedule: Schedule = Schedule()
    generator: Generator = Generator()
    discriminator: Discriminator = Discriminator()
    pretraining: Pretraining = Pretraining()
    policy: Policy = Policy()
    reward: Reward = Reward()
    validation: Validation = Validation()
    decoding: Decoding = Decoding()
    resources: Resources = Resources()
    search: Search = Search()

    @model_validator(mode="after")
    def _needs_pretraining_or_a_parent(self) -> Self:
        if not self.schedule.generator_pretrain_epochs and not self.start_from:
            raise ValueError("schedule.generator_pretrain_epochs can be 0 only with start_from")
        return self
