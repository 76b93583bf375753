"""Finds a base model's files, and checks that they are the recorded ones. Imports no torch."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

from rlcap.models.encoder_names import BaseModelId
from rlcap.runtime.errors import UserError

# No code and no pickle is ever downloaded. Subfolders hold exports for other runtimes.
_DOWNLOADED = ["*.safetensors", "*.json", "*.jinja", "merges.txt", "tokenizer.model"]
# The files that decide what the model computes.
_CHECKSUMMED = [
    "*.safetensors",
    "config.json",
    "tokenizer.json",
    "*processor_config.json",
    "chat_template.*",
]


def pin(base: BaseModelId) -> BaseModelId:
    """The model with its revision and checksum. It is downloaded if it is not cached."""
    if base.checksum:
        return base
    folder = _find(base)
    return BaseModelId(base.name, "" if base.is_folder else folder.name, _checksum(folder))


def base_folder(base: BaseModelId) -> Path:
    """The folder with a pinned model's files. Other files under the same name are refused."""
    folder = _find(base)
    if base.checksum and _checksum(folder) != base.checksum:
        raise UserError(
            f"The files of {base.name} in {folder} are not those that the dataset was prepared "
            "with: their checksum differs. Restore them, or prepare a new dataset and train again."
        )
    return folder


def weight_bytes(base: BaseModelId) -> int:
    """The size of the model's weights on disk."""
    return sum(file.stat().st_size for file in _find(base).glob("*.safetensors"))


def _find(base: BaseModelId) -> Path:
    folder = Path(base.name) if base.is_folder else _download(base.name, base.revision or None)
    if not _is_complete(folder):
        raise UserError(
            f"{base.name} is not a model that rlcap can load. That takes config.json, "
            "tokenizer.json and weights as .safetensors, as `save_pretrained` writes them."
        )
    return folder


def _is_complete(folder: Path) -> bool:
    return all(any(folder.glob(name)) for name in _CHECKSUMMED[:3])


def _download(name: str, revision: str | None) -> Path:
    """A revision that is cached needs no connection."""
    from huggingface_hub import errors, snapshot_download, utils  # slow to import

    def snapshot(offline: bool) -> Path:
        patterns = {"allow_patterns": _DOWNLOADED, "ignore_patterns": ["*/*"]}
        path = snapshot_download(name, revision=revision, local_files_only=offline, **patterns)  # type: ignore[call-overload]
        return Path(path)

    is_cached = False
    with suppress(errors.LocalEntryNotFoundError):
        is_cached = _is_complete(folder := snapshot(offline=True))
    if is_cached and revision:
        return folder
    try:  # the hub may have a newer revision. It shows a bar even if there is nothing to fetch.
        with utils.disable_progress_bars() if is_cached else nullcontext():
            return snapshot(offline=False)
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, ValueError) as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(
            f"{name} is not a folder here, is not cached, and could not be fetched from the "
            f"Hugging Face hub ({reason}). Check the name, the connection and HF_HUB_OFFLINE, or "
            "point HF_HOME at a copy of a cache that has it."
        ) from error


def _checksum(folder: Path) -> str:
    files = sorted({file for pattern in _CHECKSUMMED for file in folder.glob(pattern)})
    return _hash_files(tuple((file, file.stat().st_mtime_ns) for file in files))


@cache  # by the files' times of change, so each process reads them once
def _hash_files(stamped: tuple[tuple[Path, int], ...]) -> str:
    def line(file: Path) -> str:
        with file.open("rb") as content:
            return f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {file.name}\n"

    with ThreadPoolExecutor() as pool:
        lines = pool.map(line, (file for file, _ in stamped))
    return hashlib.sha256("".join(lines).encode()).hexdigest()
