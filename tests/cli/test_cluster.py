"""Ray clusters of several nodes on this host, with storage on moto's S3."""

import itertools
import json
import re
import time
import urllib.request
from contextlib import suppress

import psutil
import pytest
from pyarrow import fs
from ray.cluster_utils import Cluster

import rlcap
from rlcap.config.files import load_config
from rlcap.data.store import Dataset
from rlcap.distributed.preflight import check_nodes
from rlcap.distributed.ray_internals import without_monitoring
from rlcap.distributed.resources import cluster_nodes, plan_resources
from rlcap.distributed.startup import local_settings, ray_session
from rlcap.report.dashboard import tensorboard
from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of, trial_folder
from tests.commands import Running, invoke, title_of


@pytest.fixture
def cluster(bucket, tmp_path):
    """A head node with no CPUs. `cluster.add(cpus)` adds a node with its own cache folder."""
    numbers = itertools.count()

    def add(cpus):
        with local_settings(), without_monitoring(), pytest.MonkeyPatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / f"node {next(numbers)}"))
            return cluster.add_node(num_cpus=cpus)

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


def actors_on(node):
    [raylet] = node.all_processes["raylet"]
    titles = map(title_of, psutil.Process(raylet.process.pid).children(recursive=True))
    return set(re.findall("CaptionGAN|RolloutActor|DiscriminatorActor", " ".join(titles)))


@pytest.mark.slow(100)
def test_a_search_on_s3_survives_the_loss_of_a_node(
    cluster, bucket, scene_photos, scene_data, tiny_file, run, tmp_path
):
    # A trial's learner fills one node, and its other actors another.
    nodes, data, out = [cluster.add(1), cluster.add(1)], f"{bucket}/data", Folder.at(bucket) / "run"
    joined = ["--address", cluster.address]
    prepared = invoke(
        "prepare", scene_photos, "--out", data, "--encoder", "resnet18.a1_in1k", *joined
    )
    assert "on up to 2 workers" in prepared.stderr, prepared.output
    assert Dataset(data).table.equals(Dataset(scene_data).table)

    space = "search.space={seed: [0], schedule.adversarial_epochs: [1, 2]}"
    arguments = ["tune", tiny_file, space, "--data", data, "--out", out, *joined]
    assert (
        "needs 3 CPUs (resources.cpus), but Ray can have 2"
        in invoke(*arguments, "resources.cpus=3").stderr
    )
    with Running(*arguments, "resources.cpus=2") as search:
        for epochs, victim in [(3, {"RolloutActor", "DiscriminatorActor"}), (7, {"CaptionGAN"})]:
            search.until(lambda least=epochs: len(history_of(trial_folder(out, 1))) >= least)
            [node] = [each for each in nodes if actors_on(each) == victim]
            cluster.remove_node(node, allow_graceful=False)
            nodes = [*(each for each in nodes if each is not node), cluster.add(1)]
        assert search.process.wait(400) == 0, search.output()
        assert search.output().count("lost an actor or a node") == 2

    assert [trial["status"] for trial in out.read_json("result.json")["trials"]] == ["done"] * 2
    assert invoke(*arguments).stdout.endswith(f"{out}/report.html\n")
    assert not out.has("cache")
    assert load_config(f"{out}/best.yaml").data.path == data
    assert len(list(tmp_path.glob("node */rlcap/remote/*/dataset.arrow@*"))) == 4
    scores = [record.get("val/CIDEr") for record in history_of(trial_folder(out, 2))]
    assert scores == [record.get("val/CIDEr") for record in history_of(Folder.at(run))]
    assert rlcap.evaluate(f"{out}/model", data) == rlcap.evaluate(run / "model", scene_data)

    board, end = tensorboard(out.address), time.monotonic() + 60
    while len(json.load(urllib.request.urlopen(f"{board}data/runs"))) < 2:
        assert time.monotonic() < end
        time.sleep(0.5)


def test_storage_that_a_node_does_not_share_is_refused(
    cluster, bucket, tiny, tmp_path, monkeypatch
):
    cluster.add(1)
    monkeypatch.chdir(tmp_path)
    # This path is a different folder in each process.
    unshared = Folder(fs.LocalFileSystem(), "/proc/self/cwd/run", "my disk")
    with ray_session(cluster.address):
        plan = plan_resources(tiny().resources, cluster_nodes())
        check_nodes(Folder.at(bucket), tiny(), plan)
        with pytest.raises(rlcap.UserError, match="does not see my disk"):
            check_nodes(unshared, tiny(), plan)
    assert not unshared.names() | Folder.at(bucket).names()
