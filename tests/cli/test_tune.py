import json
import os
import re
import shutil
import subprocess

import pytest
from ray.cluster_utils import Cluster

import rlcap
from rlcap.config_files import load_config
from rlcap.training.startup import local_settings
from tests.commands import invoke, python

SHORT = ["schedule.adversarial_epochs=1", "schedule.generator_pretrain_epochs=2"]
# A network of its own, with only loopback in it, so that a regression reaches nothing either.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def test_a_search_exports_its_best_trial_and_outlives_a_failed_one(tiny_file, tmp_path):
    space = "search.space={pretraining.learning_rate: [1.0e-5, 0.02, 1.0e+30]}"
    done = python("-m", "rlcap.tune", tiny_file, *SHORT, space, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    run = tmp_path / "runs/tiny"
    slow, good, diverged = json.loads((run / "result.json").read_text())["trials"]
    assert slow["score"] < good["score"]
    assert (diverged["status"], "not finite" in diverged["error"]) == ("failed", True)
    assert re.search(rf"2 +0.02 +done +{good['score']:.3f}", done.stdout)
    assert "Traceback" not in done.stderr
    assert done.stdout.split()[0] == "trial"

    best = load_config(run / "best.yaml")
    assert (best.pretraining.learning_rate, best.search.space) == (0.02, {})
    rlcap.train(run / "best.yaml", out=tmp_path / "again")
    weights = "model/model.safetensors"
    assert (tmp_path / "again" / weights).read_bytes() == (run / weights).read_bytes()


def test_a_search_joins_a_cluster_and_refuses_what_cannot_fit_there(tiny_file, tmp_path):
    arguments = [
        "-m",
        "rlcap.tune",
        tiny_file,
        *SHORT,
        "search.space={seed: [1]}",
        "--out",
        tmp_path,
    ]
    users_environment = dict(os.environ)
    with local_settings():
        cluster = Cluster()
        try:
            cluster.add_node(num_cpus=0, include_dashboard=False)
            cluster.add_node(num_cpus=6)
            arguments += ["--address", cluster.address]
            refused = python(*arguments, "resources.cpus=7", env=users_environment)
            done = python(*arguments, "resources.cpus=5", env=users_environment)
        finally:
            cluster.shutdown()
    assert refused.returncode == 2
    assert "needs 7 CPUs (resources.cpus), but Ray can have 6" in refused.stderr
    assert done.returncode == 0, done.stderr
    assert invoke(*["tune", *arguments[2:]]).stdout.endswith("report.html\n")


def test_a_local_run_listens_on_loopback_only_and_contacts_nothing_else(tiny_file, tmp_path):
    usable = shutil.which("strace") and shutil.which("unshare")
    if not usable or subprocess.run([*ISOLATED, "strace", "-o", os.devnull, "true"]).returncode:
        pytest.skip("needs strace, iproute2 and the right to make a network namespace")
    log, calls = tmp_path / "calls", "trace=bind,connect,sendto,sendmsg,sendmmsg"
    tracer = ["strace", "--follow-forks", "--seccomp-bpf", "-e", calls, "-s", "0", "-o", log]
    arguments = [tiny_file, *SHORT, "search.space={seed: [1]}", "--out", tmp_path / "run"]
    done = python("-m", "rlcap.tune", *arguments, under=[*ISOLATED, *tracer])
    assert done.returncode == 0, done.stderr
    seen = re.findall(r'(\w+)\(.*port=htons\((\d+)\).*?(?:addr\(|INET6, )"(.*?)"', log.read_text())
    assert {"bind", "connect"} <= {call for call, _, _ in seen}
    assert {host for _, _, host in seen} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in {port for _, port, _ in seen}, "a name was looked up"
