import csv
import json
import os
import re
import shutil
import subprocess

import pytest

import rlcap
from rlcap.config.files import load_config
from tests.commands import invoke, python

SHORT = ["schedule.adversarial_epochs=1", "schedule.generator_pretrain_epochs=2"]
# A network namespace with only loopback, so that even a faulty rlcap can reach nothing.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


@pytest.fixture(scope="module")
def traced_search(tiny_file, build_once):
    """The working directory of a search with a slow, a good and a diverging trial.

    It has the command's `stdout` and `stderr` and, if strace works here, its socket `calls`.
    """

    def search_in(folder):
        under, strace = [], ["strace", "--follow-forks", "--seccomp-bpf", "-s", "0", "-o"]
        usable = shutil.which("strace") and shutil.which("unshare")
        if usable and not subprocess.run([*ISOLATED, *strace, os.devnull, "true"]).returncode:
            under = [
                *ISOLATED,
                *strace,
                "calls",
                "-e",
                "trace=bind,connect,sendto,sendmsg,sendmmsg",
            ]
        settings = [
            "search.space={pretraining.learning_rate: [1.0e-5, 0.02, 1.0e+30]}",
            "search={prune: false, concurrent: 1}",
            "resources.learners=2",
        ]
        command = ["-m", "rlcap.tune", tiny_file, *SHORT, *settings, "--dashboard"]
        # The command must set Ray's variables itself, and not inherit those of the shared Ray.
        plain = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        done = python(*command, under=under, cwd=folder, env=plain)
        assert done.returncode == 0, done.stderr
        (folder / "stdout").write_text(done.stdout)
        (folder / "stderr").write_text(done.stderr)

    return build_once("traced search", search_in)


def test_a_search_continues_past_a_failed_trial_and_prints_its_table(traced_search):
    stdout, stderr = ((traced_search / name).read_text() for name in ("stdout", "stderr"))
    result = json.loads((traced_search / "runs/tiny/result.json").read_text())
    slow, good, diverged = result["trials"]
    assert slow["score"] < good["score"]
    assert (diverged["status"], "not finite" in diverged["error"]) == ("failed", True)
    assert re.search(rf"2 +0.02 +done +{good['score']:.3f}", stdout)
    assert "Traceback" not in stderr
    assert stdout.split()[0] == "trial"
    assert f"val CIDEr {good['score']:.3f} (pretraining.learning_rate 0.02)." in stderr
    assert len(re.findall("status +val", stdout + stderr)) == 1, "a log gets the table once"


@pytest.mark.usefixtures("shared_ray")
def test_training_a_searchs_best_config_gives_its_model_again(traced_search, tmp_path):
    run = traced_search / "runs/tiny"
    best = load_config(run / "best.yaml")
    assert (best.pretraining.learning_rate, best.search.space) == (0.02, {})
    rlcap.train(run / "best.yaml", out=tmp_path)
    weights = "model/model.safetensors"
    assert (tmp_path / weights).read_bytes() == (run / weights).read_bytes()


@pytest.mark.slow(45)
@pytest.mark.usefixtures("shared_ray")
def test_trials_share_their_stages_and_the_best_is_not_pruned(search):
    result = json.loads((search / "result.json").read_text())
    histories = [
        json.loads((search / f"trials/{n}/history.json").read_text()) for n in (1, 2, 3, 4)
    ]
    trained = [r for history in histories for r in history if "cached" not in r]
    assert sorted(r["epoch"] for r in trained if r["stage"] == "pre-train G") == list(range(1, 9))
    assert sum(r["stage"] == "pre-train D" for r in trained) == 2

    pruned = [trial for trial in result["trials"] if trial["status"] == "pruned"]
    assert all(trial["score"] < result["score"] for trial in pruned)
    assert all(histories[trial["trial"] - 1][-1]["stage"] == "adversarial" for trial in pruned)
    assert not (search / "cache").exists()
    with (search / "trials.csv").open() as file:
        scores = [float(row["val/CIDEr"]) for row in csv.DictReader(file)]
    assert scores == [trial["score"] for trial in result["trials"]]


@pytest.mark.slow(30)
@pytest.mark.usefixtures("shared_ray")
def test_a_pruned_trial_resumes_when_its_leader_fails(search, tiny_file, tmp_path, monkeypatch):
    """Trials start in the order 1, 3, 2, 4. The two that lead fail when their turn comes."""
    run, seen = shutil.copytree(search, tmp_path / "run"), []
    before = json.loads((run / "result.json").read_text())["trials"]
    for folder in (run, run / "trials/1", run / "trials/2"):
        (folder / "result.json").unlink()
    shutil.rmtree(behind := run / "trials/3")

    def fail_the_leaders(self, config):
        if config.schedule.generator_pretrain_epochs == 1:
            return config
        if (behind / "pruned").exists():
            seen.extend(json.loads((behind / "history.json").read_text()))
        raise rlcap.UserError("It broke.")

    monkeypatch.setattr("rlcap.tuning.trials.RewardCodeWatcher.checked", fail_the_leaders)
    first, last = before[0]["settings"], before[-1]["settings"]
    settings = {"space": {key: [first[key], last[key]] for key in first}, "concurrent": 1}
    overrides = {"search": settings | {"share_stages": False}}
    result = rlcap.search(tiny_file, out=run, overrides=overrides)
    assert [trial["status"] for trial in result["trials"][:3]] == ["failed", "failed", "done"]
    assert (seen[-1]["stage"], seen[-1]["epoch"]) == ("adversarial", 1)
    assert json.loads((behind / "history.json").read_text())[:-1] == seen  # with the same timings


@pytest.mark.slow(30)
@pytest.mark.usefixtures("shared_ray")
def test_an_optuna_search_stops_at_its_time_limit_and_resumes_later(tiny_file, tmp_path):
    space = "search.space={policy.learning_rate: {low: 0.001, high: 0.1, log: true}}"
    arguments = [tiny_file, *SHORT, space, "search={method: optuna, trials: 4, concurrent: 1}"]
    results = []
    for limit in (["search.minutes=0.001"], []):
        done = invoke("tune", *arguments, *limit, "--out", tmp_path)
        assert done.exit_code == 0, done.output
        assert ("ran out of time" in done.stdout) == bool(limit)
        results.append(json.loads((tmp_path / "result.json").read_text())["trials"])
    assert len(results[0]) < len(results[1]) == 4
    assert results[1][0]["seconds"] == results[0][0]["seconds"]
    assert all(trial["status"] in ("done", "pruned") for trial in results[1])


@pytest.mark.slow(60)
def test_a_local_run_listens_on_loopback_only_and_contacts_nothing_else(traced_search):
    log, stderr = traced_search / "calls", (traced_search / "stderr").read_text()
    assert len(re.findall(r"(TensorBoard|Ray's dashboard): http://127.0.0.1:", stderr)) == 2
    if not log.exists():
        pytest.skip("needs strace, iproute2 and the right to make a network namespace")
    seen = re.findall(r'(\w+)\(.*port=htons\((\d+)\).*?(?:addr\(|INET6, )"(.*?)"', log.read_text())
    assert {"bind", "connect"} <= {call for call, _, _ in seen}
    assert {host for _, _, host in seen} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "53" not in {port for _, port, _ in seen}, "a name was looked up"
