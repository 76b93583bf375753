"""Which Ray cluster a command uses when it is given no address."""

import os
from pathlib import Path
from typing import Any

import ray
import yaml

from rlcap.distributed import ray_internals
from rlcap.runtime.console import say

LOCAL = "local"
"""The address that asks for a private Ray on this machine."""


def choose_address(address: str | None) -> str | None:
    """The user's `address`, or else the default cluster's. None means this machine.

    Any other Ray here may belong to an unrelated program, so it is mentioned but not joined.
    """
    if address or ray.is_initialized():
        return address
    if found := default_cluster():
        say(f"Using the Ray cluster at {found}. With --address local, only this machine is used.")
    elif "://" in os.environ.get("RAY_ADDRESS", ""):
        say("Running on this machine. RAY_ADDRESS is a URL, so use `ray job submit` to run there.")
    elif running := _started_by_command():
        say(f"Running on this machine, and not on the Ray at {running}. --address auto joins it.")
    elif launcher_config():
        say("Running on this machine, since the cluster from `ray up` is not running.")
    return found


def default_cluster() -> str | None:
    """The one in RAY_ADDRESS, which `ray job submit` sets, or the one whose head this is."""
    named = os.environ.get("RAY_ADDRESS", "")
    if named and "://" not in named:  # a URL is for submitting jobs, often from a laptop
        return None if named == LOCAL else named
    return _started_by_command() if launcher_config() else None


def launcher_config() -> dict[str, Any]:
    """The file that `ray up` leaves on a head, and `ray down` does not delete. Empty elsewhere."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return (file.is_file() and yaml.safe_load(file.read_bytes())) or {}


def _started_by_command() -> str | None:
    """The address of the last `ray start` here, if that Ray is still running."""
    address = ray_internals.last_started_address()
    return address if address and address in ray_internals.local_head_addresses() else None
