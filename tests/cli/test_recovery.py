"""Whatever stops a run, it ends with the weights of an unbroken one."""

import os
import signal
import time

from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of
from tests.commands import Running, assert_same_end, python, title_of


def epochs(run):
    return len(history_of(Folder.at(run)))


def test_a_run_goes_on_after_signals_and_a_damaged_checkpoint(run, tiny_file, tmp_path):
    arguments = ["train", tiny_file, "--out", tmp_path]
    for done, stop in [(2, signal.SIGINT), (6, signal.SIGTERM), (12, None), (14, None)]:
        with Running(*arguments, start_new_session=True) as command:
            command.until(lambda done=done: epochs(tmp_path) >= done)
            if stop:
                assert len(command.descendants()) > 4
                (os.killpg if stop == signal.SIGINT else os.kill)(command.process.pid, stop)
                assert command.process.wait(60) == 1
                assert command.output().endswith("Aborted!\n"), command.output()
                time.sleep(1)
                assert not list(map(title_of, command.descendants()))
            assert ("from the checkpoint before it" in command.output()) == (done == 12)
        if done == 6:
            (tmp_path / "checkpoint.pt").write_bytes(b"what a power cut left")
    finished = python("-m", "rlcap", *arguments)
    assert finished.returncode == 0, finished.stderr
    assert_same_end(tmp_path, run)
    assert [file.name for file in tmp_path.glob("checkpoint*")] == ["checkpoint.pt"]


def test_a_run_outlives_each_kind_of_actor(tiny_file, tmp_path):
    settings = [
        "resources.learners=2",
        "schedule={generator_pretrain_epochs: 2, generator_epochs: 4, adversarial_epochs: 7}",
    ]
    with Running("train", tiny_file, *settings, "--out", tmp_path / "broken") as command:
        for done, kind in [(4, "RolloutActor"), (6, "DiscriminatorActor"), (8, "RemoteLearner")]:
            command.until(lambda done=done: epochs(tmp_path / "broken") >= done)
            time.sleep(0.15)
            [actor] = [each for each in command.descendants() if kind in title_of(each)]
            actor.kill()
        assert command.process.wait(300) == 0, command.output()
        assert command.output().count("An actor was lost") == 3
        assert "Traceback" not in command.output()
    unbroken = python("-m", "rlcap", "train", tiny_file, *settings, "--out", tmp_path / "unbroken")
    assert unbroken.returncode == 0, unbroken.stderr
    assert_same_end(tmp_path / "broken", tmp_path / "unbroken")
