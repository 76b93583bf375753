import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray
from ray._private import services

from rlcap import UserError
from rlcap.distributed.startup import local_settings, ray_session
from tests.commands import title_of


def test_an_address_where_nothing_listens_is_refused(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UserError, match=f"answers at {address}"), ray_session(address):
            pass
        monkeypatch.setenv("RAY_ADDRESS", address)
        with pytest.raises(UserError, match="RAY_ADDRESS names"), ray_session(address):
            pass


def test_the_dashboards_home_has_the_users_token_and_needs_no_link(tmp_path, monkeypatch):
    def start_dashboard():
        return os.environ["RAY_AUTH_TOKEN_PATH"], [file.name for file in Path.home().iterdir()]

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_AUTH_TOKEN_PATH", raising=False)
    monkeypatch.setattr(services, "start_api_server", start_dashboard)
    with local_settings():
        (token := tmp_path / ".ray/auth_token").parent.mkdir()
        token.touch()  # as Ray does at its first start
        assert services.start_api_server() == (str(token), ["ray_bootstrap_config.yaml"])


@pytest.mark.slow(5)
def test_workers_start_with_a_space_in_pythons_path_a_long_tmpdir_and_a_jobs_settings(tmp_path):
    (long := tmp_path / ("long" * 30)).mkdir()
    job = json.dumps({"runtime_env": {"working_dir": "gcs://only_on_the_cluster.zip"}})
    env = os.environ | {"TMPDIR": str(long), "RAY_JOB_CONFIG_JSON_ENV_VAR": job}
    env.pop("RAY_TMPDIR", None)
    (tmp_path / "my env").symlink_to(sys.prefix)
    python = tmp_path / "my env" / Path(sys.executable).relative_to(sys.prefix)
    script = """if True:
        import sys, ray
        from rlcap.distributed.startup import ray_session
        with ray_session():
            print(ray.get(ray.remote(lambda: sys.executable).remote(), timeout=60))
    """
    done = subprocess.run([python, "-c", script], capture_output=True, text=True, env=env)
    assert done.stdout == f"{python}\n", done.stderr


@pytest.mark.slow(10)
def test_no_process_of_a_private_ray_outlives_it_and_no_other_is_killed():
    class Actor:
        def start_daemon(self):
            """The shell exits at once, so the daemon is nobody's child and has its own session."""
            command = "sleep 600 >/dev/null 2>&1 & echo $!"
            return int(subprocess.check_output(command, shell=True, start_new_session=True))

    def fail_with_stuck_processes():
        before = set(psutil.Process().children(recursive=True))
        with ray_session():
            actor = ray.remote(Actor).remote()
            daemon = psutil.Process(ray.get(actor.start_daemon.remote()))
            worker = psutil.Process(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())))
            started.update({daemon, *psutil.Process().children(recursive=True)} - before)
            assert worker in started
            worker.suspend()
            other_ray = os.environ | {"RLCAP_RAY_SESSION": "another"}
            others.extend(psutil.Popen(["sleep", "600"], env=env) for env in (None, other_ray))
            raise ZeroDivisionError

    started, others = set(), []
    try:
        with pytest.raises(ZeroDivisionError):
            fail_with_stuck_processes()
        assert not list(filter(None, map(title_of, started)))
        assert [other.poll() for other in others] == [None, None]
    finally:
        for process in [*started, *others]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(others)
