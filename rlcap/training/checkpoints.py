"""A run's whole state as a file: tensors and plain values, which load without running any code."""

import io
import pickle
from typing import Any

import torch

from rlcap.storage import Folder


def write_state(folder: Folder, name: str, state: dict[str, Any]) -> None:
    with folder.create(name) as file:
        torch.save(state, file)


def read_state(folder: Folder, name: str) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    if not folder.has(name):
        return None
    try:
        return torch.load(io.BytesIO(folder.read(name)), weights_only=True)
    except (RuntimeError, ValueError, EOFError, pickle.UnpicklingError):
        return None
