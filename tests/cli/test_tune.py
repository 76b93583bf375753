import csv
import json
import os
import re
import shutil
import subprocess

import pytest

import rlcap
from rlcap.config.files import load_config
from tests.commands import python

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
    done = python("-m", "rlcap.tune", tiny_file, *SHORT, space, "search.prune=false", cwd=tmp_path)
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


def test_trials_share_their_stages_and_the_worst_is_pruned(search):
    result = json.loads((search / "result.json").read_text())
    histories = [
        json.loads((search / f"trials/{n}/history.json").read_text()) for n in (1, 2, 3, 4)
    ]
    trained = [r for history in histories for r in history if "cached" not in r]
    assert sorted(r["epoch"] for r in trained if r["stage"] == "pre-train G") == list(range(1, 9))
    assert sum(r["stage"] == "pre-train D" for r in trained) == 2

    pruned = [trial for trial in result["trials"] if trial["status"] == "pruned"]
    assert pruned
    assert all(trial["score"] < result["score"] for trial in pruned)
    assert all(histories[trial["trial"] - 1][-1]["stage"] == "adversarial" for trial in pruned)
    assert not (search / "cache").exists()
    with (search / "trials.csv").open() as file:
        scores = [float(row["val/CIDEr"]) for row in csv.DictReader(file)]
    assert scores == [trial["score"] for trial in result["trials"]]


def test_an_optuna_search_stops_at_its_time_limit_and_goes_on_later(tiny_file, tmp_path):
    space = "search.space={policy.learning_rate: {low: 0.001, high: 0.1, log: true}}"
    arguments = [tiny_file, *SHORT, space, "search={method: optuna, trials: 4, concurrent: 1}"]
    results = []
    for limit in (["search.minutes=0.001"], []):
        done = python("-m", "rlcap.tune", *arguments, *limit, "--out", tmp_path)
        assert done.returncode == 0, done.stderr
        assert ("ran out of time" in done.stdout) == bool(limit)
        results.append(json.loads((tmp_path / "result.json").read_text())["trials"])
    assert len(results[0]) < len(results[1]) == 4
    assert results[1][0]["seconds"] == results[0][0]["seconds"]
    assert all(trial["status"] in ("done", "pruned") for trial in results[1])


def test_a_local_run_listens_on_loopback_only_and_contacts_nothing_else(tiny_file, tmp_path):
    usable = shutil.which("strace") and shutil.which("unshare")
    if not usable or subprocess.run([*ISOLATED, "strace", "-o", os.devnull, "true"]).returncode:
        pytest.skip("needs strace, iproute2 and the right to make a network namespace")
    log, calls = tmp_path / "calls", "trace=bind,connect,sendto,sendmsg,sendmmsg"
    tracer = ["strace", "--follow-forks", "--seccomp-bpf", "-e", calls, "-s", "0", "-o", log]
    arguments = [tiny_file, *SHORT, "search.space={seed: [1]}", "--out", tmp_path / "run"]
    arguments.append("resources.learners=2")
    done = python("-m", "rlcap.tune", *arguments, "--dashboard", under=[*ISOLATED, *tracer])
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"(TensorBoard|Ray's dashboard): http://127.0.0.1:", done.stderr)) == 2
    seen = re.findall(r'(\w+)\(.*port=htons\((\d+)\).*?(?:addr\(|INET6, )"(.*?)"', log.read_text())
    assert {"bind", "connect"} <= {call for call, _, _ in seen}
    assert {host for _, _, host in seen} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in {port for _, port, _ in seen}, "a name was looked up"
