"""The field types and base classes that the schemas share."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
)

_MAX_NUMBER = 1e100  # plots overflow near the limit of a float


def is_too_large(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) > _MAX_NUMBER


def _not_too_large(value: Any) -> Any:
    if is_too_large(value):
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


def optional() -> Any:
    return Field(default=None)
