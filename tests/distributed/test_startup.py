import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rlcap import UserError
from rlcap.distributed.startup import ray_session


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UserError, match=f"answers at {address}"), ray_session(address):
            pass


def test_workers_start_from_an_environment_with_a_space_in_its_path(tmp_path):
    (tmp_path / "my env").symlink_to(sys.prefix)
    python = tmp_path / "my env" / Path(sys.executable).relative_to(sys.prefix)
    script = """if True:
        import sys, ray
        from rlcap.distributed.startup import ray_session
        with ray_session():
            print(ray.get(ray.remote(lambda: sys.executable).remote(), timeout=60))
    """
    done = subprocess.run([python, "-c", script], capture_output=True, text=True)
    assert done.stdout == f"{python}\n", done.stderr
