"""Starting Ray so that it stays on this machine, or joining a cluster."""

import logging
import os
import shlex
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, services

from rlcap.errors import UserError


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Ray for the length of a block: the caller's if it has one, `address`'s, or a private one."""
    if ray.is_initialized():
        yield
        return
    if address and "://" in address:
        raise UserError(f"Give --address as auto or HOST:PORT, on a cluster node, not {address}.")
    with _common_settings() if address else local_settings():
        try:
            _start(address)
            yield
        finally:
            ray.shutdown()


def _start(address: str | None) -> None:
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if not address:
        # Ray hands the interpreter's path to a shell unquoted, and waits forever if it has a space.
        if (python := shlex.quote(sys.executable)) != sys.executable:
            options["runtime_env"] = {"py_executable": python}
        ray.init("local", include_dashboard=False, **options)
        return
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at {address}: {error}") from None


@contextmanager
def _common_settings() -> Iterator[None]:
    """Ray's own processes read the environment. This one has read it already, into constants."""
    with (
        patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="off:"),
        # Under `uv run`, Ray would upload the working directory and start its workers through uv.
        patch.dict(os.environ, RAY_ENABLE_UV_RUN_RUNTIME_ENV="0"),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


@contextmanager
def local_settings() -> Iterator[None]:
    """A Ray started in this block listens on loopback only, and contacts nothing."""
    with (
        _common_settings(),
        # Despite its name this works on Linux, and stops the search for a LAN address.
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        _without_cloud_probe(),
    ):
        yield


@contextmanager
def _without_cloud_probe() -> Iterator[None]:
    """Keeps Ray's dashboard process from asking the clouds' metadata addresses where it runs.

    It does so even with statistics and the dashboard off, unless its home has a launcher file.
    So it gets a home of its own, which shares the user's Ray token and packages.
    """
    start = services.start_api_server
    with tempfile.TemporaryDirectory(prefix="rlcap-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").symlink_to(Path.home() / ".ray")
        private = patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase())
        with patch.object(services, "start_api_server", private(start)):
            yield
