"""A base model's licence, from its own model card and licence file."""

from pathlib import Path

import yaml
from huggingface_hub import errors, hf_hub_download, metadata_load

from rlcap.models.encoder_names import BaseModelId

_FIELDS = ("license", "license_name", "license_link")


def licence_fields(base: BaseModelId) -> dict[str, str]:
    """The fields of the card's metadata that name the licence. Empty if it is unknown."""
    card = _fetch(base, "README.md")
    try:
        metadata = (card and metadata_load(card)) or {}
    except ValueError, yaml.YAMLError:
        return {}
    return {name: metadata[name] for name in _FIELDS if metadata.get(name)}


def licence_files(base: BaseModelId) -> list[Path]:
    """Licences such as Apache's ask that these files go with a derived model."""
    return [file for name in ("LICENSE", "NOTICE") if (file := _fetch(base, name))]


def _fetch(base: BaseModelId, name: str) -> Path | None:
    if base.is_folder:
        return file if (file := Path(base.name, name)).is_file() else None
    try:
        return Path(hf_hub_download(base.name, name, revision=base.revision))
    except errors.EntryNotFoundError, OSError:  # there is none, or no connection
        return None
