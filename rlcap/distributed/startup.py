"""Starting a private Ray that stays on this machine and stopping it, or joining a cluster."""

import ipaddress
import logging
import os
import shlex
import signal
import site
import socket
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import ray

from rlcap.distributed import ray_internals, reaper
from rlcap.distributed.address import LOCAL
from rlcap.runtime.errors import UserError
from rlcap.runtime.patching import environment

_CONNECT_SECONDS = 10
# A socket's path has at most 107 bytes, and Ray adds up to 80 to its temporary folder.
_MAX_TEMPORARY_BYTES = 27


@contextmanager
def ray_session(address: str | None = None, dashboard: bool = False) -> Iterator[str | None]:
    """Uses the caller's Ray if it has one. Otherwise joins `address`, or starts a private Ray.

    Yields the address of Ray's dashboard, or None. A private Ray has one only with `dashboard`.
    However the block ends, all processes of a private Ray have exited by then.
    """
    if ray.is_initialized():
        yield _dashboard_address()
        return
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address and address != LOCAL:
        address, on_loopback = _find_cluster(address)
    else:
        address, on_loopback = LOCAL, True
    # Ray hands the interpreter's path to a shell unquoted, and waits forever if it has a space.
    if on_loopback and (python := shlex.quote(sys.executable)) != sys.executable:
        options["runtime_env"] = {"py_executable": python}
    # Ray's own handler exits from within its C++ code, which aborts the process.
    handler = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        stack.enter_context(local_settings() if on_loopback else _common_settings())
        stack.callback(_on_sigterm, handler or signal.SIG_DFL)
        if address == LOCAL:
            stack.enter_context(_private_ray(dashboard, options))
        else:
            stack.callback(ray.shutdown)
            ray.init(address, **options)
        _on_sigterm(handler or signal.default_int_handler)
        yield _dashboard_address()


@contextmanager
def _private_ray(dashboard: bool, options: dict[str, Any]) -> Iterator[None]:
    session = uuid.uuid4().hex
    with reaper.watchdog(session), environment(RAY_TMPDIR=_short_temporary_folder()):
        # Under `ray job submit` these name the cluster, and files that only the cluster has.
        for name in ("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR"):
            os.environ.pop(name, None)
        try:
            with (
                ray_internals.process_environment(reaper.session_environment(session)),
                # Only the dashboard needs these three processes, which cost seconds of CPU.
                nullcontext() if dashboard else ray_internals.without_monitoring(),
            ):
                ray.init(LOCAL, include_dashboard=dashboard, **options)
            yield
        finally:
            processes = set()
            try:
                # Listed first, because a process that is exiting no longer shows its environment.
                processes = reaper.find_processes(session)
                ray.shutdown()
            finally:
                reaper.kill_processes(session, processes)


def _short_temporary_folder() -> str:
    """The user's temporary folder, or /tmp if Ray's sockets would not fit in it."""
    folder = os.path.abspath(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())  # noqa: PTH100
    return folder if len(os.fsencode(folder)) <= _MAX_TEMPORARY_BYTES else "/tmp"


def _on_sigterm(handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _dashboard_address() -> str | None:
    address = ray_internals.dashboard_address()
    return f"http://{address}/" if address else None


def _find_cluster(address: str) -> tuple[str, bool]:
    """The head's HOST:PORT, and whether it listens on loopback only.

    Ray itself retries a dead address for many minutes, and swaps loopback for the LAN address.
    """
    if "://" in address:
        raise UserError(f"Give --address as auto or HOST:PORT, on a cluster node, not {address}.")
    try:
        found = address
        if address == "auto":
            named = os.environ.get("RAY_ADDRESS", "")
            with environment(RAY_ADDRESS="" if "://" in named or named == LOCAL else named):
                found = ray_internals.resolve_auto_address()
        host, _, port = found.rpartition(":")
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as head:
            # A head that also listens on the LAN goes by that address, however it is reached.
            here = ipaddress.ip_address(head.getpeername()[0]).is_loopback
            return found, here and f"127.0.0.1:{port}" in ray_internals.local_head_addresses()
    except (OSError, ValueError, OverflowError) as error:
        source = ", which RAY_ADDRESS names" if address == os.environ.get("RAY_ADDRESS") else ""
        raise UserError(
            f"No Ray cluster answers at {address}{source} ({error}). Give --address as auto or "
            "HOST:PORT on one of the cluster's nodes, or as local to run on this machine."
        ) from None


@contextmanager
def _common_settings() -> Iterator[None]:
    """Each is set twice: in the environment for new processes, and in Ray's constants here."""
    with (
        environment(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="off:"),
        # Under `uv run`, Ray would upload the working directory and start its workers through uv.
        environment(RAY_ENABLE_UV_RUN_RUNTIME_ENV="0"),
        ray_internals.constant_set_to("RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


@contextmanager
def local_settings() -> Iterator[None]:
    """A Ray started in this block listens on loopback only, and contacts nothing."""
    with (
        _common_settings(),
        # Despite its name this works on Linux, and stops the search for a LAN address.
        environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        ray_internals.constant_set_to("ENABLE_RAY_CLUSTER", False),
        # At Ray's niceness of 15, any other busy program would nearly stop the actors.
        environment(RAY_worker_niceness="0"),
        _without_cloud_probe(),
    ):
        yield


@contextmanager
def _without_cloud_probe() -> Iterator[None]:
    """Stops Ray's dashboard process from querying the cloud providers' metadata addresses.

    It queries them even with usage statistics off, unless its home folder has a launcher file.
    So it gets a temporary home, which shares the user's Ray token and packages.
    """
    with tempfile.TemporaryDirectory(prefix="rlcap-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with ray_internals.dashboard_start_wrapped(_in_home(home)):
            yield


@contextmanager
def _in_home(home: str) -> Iterator[None]:
    token = Path.home() / ".ray" / "auth_token"  # Ray has created it by now, if it needs one
    with environment(HOME=home, PYTHONUSERBASE=site.getuserbase()):
        if token.exists():
            os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token))
        yield
