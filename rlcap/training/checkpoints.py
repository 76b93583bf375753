"""A run's whole state as a file: tensors and plain values, which load without running any code."""

import io
import zipfile
from typing import Any

import torch

from rlcap.runtime.console import say
from rlcap.runtime.devices import is_out_of_memory
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder

_NEWEST, _PREVIOUS = "checkpoint.pt", "checkpoint.previous.pt"


def save_checkpoint(folder: Folder, state: dict[str, Any]) -> None:
    """Keeps the previous checkpoint too, in case this one gets damaged."""
    if folder.has(_NEWEST):
        folder.rename(_NEWEST, _PREVIOUS)
    write_state(folder, _NEWEST, state)


def load_checkpoint(folder: Folder) -> dict[str, Any] | None:
    """The newest undamaged checkpoint, or None if the run has none yet."""
    if state := read_state(folder, _NEWEST):
        return state
    state, present = read_state(folder, _PREVIOUS), sorted(folder.names() & {_NEWEST, _PREVIOUS})
    if present and not state:
        raise UserError(
            f"{folder} has no whole checkpoint. Restore {' or '.join(present)}, or delete what is "
            "damaged to train from the start."
        )
    if _NEWEST in present:
        say(f"{folder / _NEWEST} is damaged. Resuming from the checkpoint before it.")
        folder.remove(_NEWEST)  # or the next save would move it over the good one
    return state


def prune_checkpoints(folder: Folder) -> None:
    """Deletes the previous checkpoint, which a finished run does not need."""
    if folder.has(_NEWEST):
        folder.remove(_PREVIOUS)


def write_state(folder: Folder, name: str, state: dict[str, Any]) -> None:
    torch.save(state, content := io.BytesIO())  # torch would hide the cause of a failed write
    folder.write(name, content.getvalue())


def read_state(folder: Folder, name: str) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    if not folder.has(name):
        return None
    content = folder.read(name)
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch ignores its own checksums
            return None
        return torch.load(io.BytesIO(content), weights_only=True)
    except Exception as error:  # a damaged file can raise almost any error
        if is_out_of_memory(error):
            raise
        return None
