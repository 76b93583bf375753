"""Starting Ray so that it stays on this machine, or joining a cluster."""

import logging
import os
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, services

from rlcap.errors import UserError

_EVERYWHERE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off:",
    # Under `uv run`, Ray would upload the working directory and start its workers through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
# Despite its name this works on Linux: Ray listens on loopback, and seeks no LAN address.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Ray for the length of a block: the caller's if it has one, `address`'s, or a private one."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        # Ray's processes read the environment. This one read it on import, into constants.
        stack.enter_context(patch.dict(os.environ, _EVERYWHERE))
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address is None:
            stack.enter_context(patch.dict(os.environ, _LOOPBACK))
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(_without_cloud_probe())
            options["include_dashboard"] = False
        stack.callback(ray.shutdown)
        try:
            ray.init(address or "local", **options)
        except ConnectionError as error:
            if address is None:
                raise
            raise UserError(f"No Ray cluster answers at {address}: {error}") from None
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
