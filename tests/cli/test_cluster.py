"""Ray clusters of several nodes on this host, with storage on moto's S3."""

import itertools
import json
import re
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray
from pyarrow import fs
from ray.cluster_utils import Cluster

import rlcap
from rlcap.config.files import load_config
from rlcap.config.settings import Resources
from rlcap.data.store import Dataset
from rlcap.distributed.nodes import usable_nodes
from rlcap.distributed.preflight import check_nodes
from rlcap.distributed.ray_internals import without_monitoring
from rlcap.distributed.resources import cluster_nodes, first_card_reserved, plan_resources
from rlcap.distributed.startup import local_settings, ray_session
from rlcap.models.encoder_names import BaseModelId
from rlcap.runtime.devices import say_cpu_is_used
from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of, trial_folder
from tests.commands import Running, invoke, title_of


@pytest.fixture
def cluster(bucket, tmp_path, monkeypatch):
    """A head node with no CPUs. `cluster.add(cpus)` adds a node with its own cache folder."""
    numbers, ray_folder = itertools.count(), tempfile.TemporaryDirectory(dir="/tmp")
    monkeypatch.setenv("RAY_TMPDIR", ray_folder.name)  # where the head writes its address

    def add(cpus, **options):
        with local_settings(), without_monitoring(), pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / f"node {next(numbers)}"))
            return cluster.add_node(num_cpus=cpus, **options)

    with local_settings(), without_monitoring():
        cluster = Cluster()
        health = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 0}
        cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=health)
    cluster.add = add
    yield cluster
    # `cluster.shutdown` kills the raylets, and would leave their workers behind.
    raylets = [node.all_processes["raylet"][0].process.pid for node in cluster.list_all_nodes()]
    workers = [each for pid in raylets for each in psutil.Process(pid).children(recursive=True)]
    cluster.shutdown()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    with suppress(OSError):  # a worker may still be writing its log
        ray_folder.cleanup()


def as_on_a_launchers_head(home, monkeypatch, runs):
    """The file that `ray up` leaves, and the variable that rlcap's launcher files set."""
    if (token := Path.home() / ".ray/auth_token").exists():
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(token))
    launcher = {"available_node_types": {"head": {}}, "head_node_type": "head", "max_workers": 2}
    (home / "ray_bootstrap_config.yaml").write_text(json.dumps(launcher))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RLCAP_RUNS", runs)


def actors_on(node):
    [raylet] = node.all_processes["raylet"]
    titles = map(title_of, psutil.Process(raylet.process.pid).children(recursive=True))
    return set(re.findall("CaptionGAN|RolloutActor|DiscriminatorActor", " ".join(titles)))


@pytest.mark.slow(200)
def test_a_bare_search_on_a_head_survives_lost_nodes_and_ends_as_a_local_one(
    cluster, bucket, scene_photos, tiny_vlm, tmp_path, monkeypatch
):
    # A trial's learner fills one node, and its other actors another.
    nodes, data = [cluster.add(1), cluster.add(1)], f"{bucket}/data"
    base, local_data = tiny_vlm().name, tmp_path / "data"
    rlcap.prepare(scene_photos, local_data, encoder=base)
    joined = ["--address", cluster.address]
    prepared = invoke("prepare", scene_photos, "--out", data, "--encoder", base, *joined)
    assert "on up to 2 workers" in prepared.stderr, prepared.output
    assert Dataset(data).table.equals(Dataset(local_data).table)

    as_on_a_launchers_head(tmp_path, monkeypatch, f"{bucket}/runs")
    out, local = Folder.at(f"{bucket}/runs/data"), Folder.at(tmp_path / "local")
    settings = ["pretraining.learning_rate=0.02", "generator.rank=4", "resources.gpus=0"]
    settings += ["schedule.generator_pretrain_epochs=4", "search.prune=false"]
    arguments = ["tune", *settings, "search.space={schedule.adversarial_epochs: [1, 2]}"]
    refusal = invoke(*arguments, "--data", data, "resources.cpus=3").stderr
    assert "needs 3 CPUs (resources.cpus), but Ray can have 2" in refusal
    with Running(*arguments, "--data", data, "resources.cpus=2") as search:
        for epochs, victim in [(1, {"RolloutActor", "DiscriminatorActor"}), (3, {"CaptionGAN"})]:
            search.until(
                lambda least=epochs: len(history_of(trial_folder(out, 1))) >= least, pause=0.2
            )
            [node] = [each for each in nodes if actors_on(each) == victim]
            cluster.remove_node(node, allow_graceful=False)
            nodes = [*(each for each in nodes if each is not node), cluster.add(1)]
        assert search.process.wait(600) == 0, search.output()
        assert search.output().count("lost an actor or a node") == 2

    assert [trial["status"] for trial in out.read_json("result.json")["trials"]] == ["done"] * 2
    assert invoke(*arguments, "--data", data).stdout.endswith(f"{out}/report.html\n")
    assert not out.has("cache")
    assert load_config(f"{out}/best.yaml").data.path == data
    assert len(list(tmp_path.glob("node */rlcap/remote/*/dataset.arrow@*"))) == 4

    # One CPU, as on those nodes: the number of threads changes how sums are rounded.
    alone = ["--address", "local", "resources.cpus=1", "search.concurrent=1"]
    unbroken = invoke(*arguments, "--data", local_data, "--out", local, *alone)
    assert (unbroken.exit_code, "Ray cluster" in unbroken.stderr) == (0, False), unbroken.output
    assert "This search will take about" in unbroken.stderr
    assert b"Score against each setting" in local.read("report.html")
    for trial in (1, 2):
        ours, theirs = (
            [{k: v for k, v in record.items() if k.startswith("val/")} for record in history]
            for history in (history_of(trial_folder(run, trial)) for run in (out, local))
        )
        assert ours == theirs
    assert len({record.get("val/CIDEr") for record in ours}) > 2
    weights = "model/adapter_model.safetensors"
    assert out.read(weights) == local.read(weights)

    # In a process of its own, because TensorBoard's threads cannot be stopped.
    with Running("dashboard", out.address, "--port", 0) as dashboard:
        board = dashboard.until(lambda: re.search(r"http://127\S+/", dashboard.output()))[0]
        runs = f"{board}data/runs"
        dashboard.until(lambda: len(json.load(urllib.request.urlopen(runs))) >= 2, 60, pause=0.5)


@pytest.mark.slow(20)
def test_what_a_node_cannot_do_is_found_before_any_work(
    cluster, bucket, tiny, tmp_path, monkeypatch, capsys
):
    with monkeypatch.context() as patch:  # Ray counts two GPUs there, and torch finds none
        patch.setenv("CUDA_VISIBLE_DEVICES", "90,91")
        cluster.add(4, num_gpus=2)
    monkeypatch.chdir(tmp_path)
    # This path is a different folder in each process.
    unshared = Folder(fs.LocalFileSystem(), "/proc/self/cwd/run", "my disk")
    with ray_session(cluster.address):
        check_nodes(Folder.at(bucket), tiny())
        with pytest.raises(rlcap.UserError, match="does not see my disk"):
            check_nodes(unshared, tiny())
        with pytest.raises(rlcap.UserError, match="/no/base is not a model"):
            check_nodes(Folder.at(bucket), tiny(), [BaseModelId("/no/base")])

        say_cpu_is_used.cache_clear()
        assert {(node.cpus, node.gpus) for node in usable_nodes()} == {(0, 0), (4, 0)}
        assert capsys.readouterr().err.count("Using the CPU: on 127.0.0.1, torch") == 1

        for actors in (5, 3):
            plan = plan_resources(Resources(gpus=2, rollout_actors=actors), cluster_nodes())
            group = ray.util.placement_group([each.resources() for each in plan.bundles()])
            assert group.wait(30)
            ray.util.remove_placement_group(group)
        with first_card_reserved(plan):
            card = ray.remote(num_cpus=0, max_calls=1)(lambda: ray.get_gpu_ids())
            shares = plan.rollouts.gpus, plan.discriminator.gpus
            cards = [ray.get(card.options(num_gpus=gpus).remote()) for gpus in shares]
            assert cards == [["91"], ["90"]]
    assert not unshared.names() | Folder.at(bucket).names()
