import pytest

from rlcap.cli.train import _default_out
from rlcap.distributed import ray_internals
from rlcap.distributed.address import choose_address

HEAD, OTHER = "10.0.0.1:6379", "10.0.0.2:6379"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files that `ray up` and `ray start` leave, and pretends that a Ray runs."""

    def set_up(launched=False, started=False, running=False, variable=""):
        for name, value in {"HOME": tmp_path, "RAY_TMPDIR": tmp_path}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("RAY_ADDRESS", variable)
        if launched:
            (tmp_path / "ray_bootstrap_config.yaml").write_text("cluster_name: rlcap")
        if started:
            (tmp_path / "ray").mkdir()
            (tmp_path / "ray/ray_current_cluster").write_text(HEAD)
        private = {"127.0.0.1:50000"}  # another command's own Ray
        live = private | {HEAD} if running else private
        monkeypatch.setattr(ray_internals, "local_head_addresses", lambda: live)

    return set_up


ON_A_HEAD = {"launched": True, "started": True, "running": True}


@pytest.mark.parametrize(
    ("state", "given", "chosen", "said"),
    [
        ({}, None, None, ""),
        (ON_A_HEAD, None, HEAD, f"Using the Ray cluster at {HEAD}"),
        (ON_A_HEAD, "local", "local", ""),
        (ON_A_HEAD | {"variable": OTHER}, None, OTHER, OTHER),
        (ON_A_HEAD | {"variable": "http://127.0.0.1:8265"}, None, HEAD, HEAD),
        (ON_A_HEAD | {"running": False}, None, None, "is not running"),
        ({"variable": "auto"}, None, "auto", "--address local"),
        ({"variable": HEAD}, OTHER, OTHER, ""),
        ({"variable": "local"}, None, None, ""),
        ({"variable": "http://127.0.0.1:8265"}, None, None, "ray job submit"),
        ({"started": True, "running": True}, None, None, "--address auto joins it"),
        ({"started": True}, None, None, ""),
    ],
)
def test_only_a_cluster_that_the_user_chose_is_joined(machine, capsys, state, given, chosen, said):
    machine(**state)
    assert choose_address(given) == chosen
    message = capsys.readouterr().err
    assert said in message
    assert message.count("\n") == bool(said)


@pytest.mark.parametrize(
    ("runs", "data", "out"),
    [
        ("", None, "runs/quick"),
        ("s3://bucket/runs/", None, "s3://bucket/runs/quick"),
        ("s3://bucket/runs?a=1", "s3://bucket/mine?b=2", "s3://bucket/runs/mine?a=1"),
    ],
)
def test_a_search_goes_into_the_clusters_storage_by_default(monkeypatch, runs, data, out):
    monkeypatch.setenv("RLCAP_RUNS", runs)
    assert _default_out(None, data) == out
