"""What each stored JSON file must hold. Import this lazily, since pydantic is slow to import.

The schemas only check: readers go on with the plain JSON. Unknown fields are allowed, except
among a constructor's arguments.
"""

from typing import Annotated, Any

from pydantic import Field

from rlcap.storage.schemas.fields import Number
from rlcap.storage.schemas.models import ModelManifest
from rlcap.storage.schemas.runs import Epoch, Result, RunManifest

SCHEMAS: dict[str, Any] = {
    "model.json": ModelManifest,
    "run.json": RunManifest,
    "result.json": Result,
    "history.json": Annotated[list[Epoch], Field(min_length=1)],
    "captions.json": list[str],
    "scores.json": list[Number],
    "proposed.json": list[dict[str, Number]],
    "thumbnails.json": dict[str, Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]+$")]],
    "digests.json": dict[str, Annotated[list[Any], Field(min_length=3)]],
}
"""By file name. The manifests of datasets, experiments and caches hold only a format version."""
