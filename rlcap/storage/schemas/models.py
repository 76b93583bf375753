"""The schema of a model's manifest, `model.json`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rlcap.storage.schemas.fields import (
    Arguments,
    Count,
    Dropout,
    MaxLength,
    Schema,
    Size,
    optional,
)

# A network with up to this many weights is cheap to build and then compare with its file.
_CHEAP_WEIGHTS = 20_000_000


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
    word_match: bool = optional()
    max_length: MaxLength

    @model_validator(mode="after")
    def _heads_divide_the_embedding(self) -> Self:
        if self.attention_heads and self.embedding % self.attention_heads:
            raise ValueError("embedding must be a multiple of attention_heads")
        return self

    def min_weights(self, words: int) -> int:
        words = len(self.tokens) if self.tokens else words
        inputs = words + self.vector_size + (sum(self.grid_shape) if self.attention_heads else 0)
        match = words * (self.vector_size // 2) if self.word_match else 0
        attention = 2 * self.embedding**2 if self.attention_heads else 0
        recurrent = 4 * self.hidden * (self.embedding + (2 * self.layers - 1) * self.hidden)
        start = 2 * self.layers * self.hidden * self.embedding
        return inputs * self.embedding + attention + recurrent + start + match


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
    method: Literal["beam", "rerank", "sample", "consensus"] = optional()
    beam: int = Field(ge=1, le=100)
    length_bonus: float = Field(default=0, ge=-10, le=10)
    ban: list[str] = optional()
    max_characters: Count | None = optional()
    candidates: int = Field(default=10, ge=1, le=100)
    samples: int = Field(default=48, ge=8, le=1000)


class ModelManifest(Schema):
    encoder: str = Field(min_length=1, pattern=r"^[^\x00]*$")
    image_text_model: str | None = Field(pattern=r"^siglip:[^\x00]+$")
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
