"""A run that is interrupted and resumed ends with the weights of an unbroken one."""

import os
import signal
import time

import pytest

from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of
from tests.commands import Running, assert_same_end, invoke, title_of

pytestmark = pytest.mark.usefixtures("shared_ray")


def epochs(run):
    return len(history_of(Folder.at(run)))


def find_process(command, title):
    [process] = [each for each in command.descendants() if title in title_of(each)]
    return process


def assert_stops_cleanly(command, send_signal):
    assert len(command.descendants()) > 4
    send_signal()
    assert command.process.wait(60) == 1
    assert not list(map(title_of, command.descendants()))
    assert command.output().endswith("Aborted!\n"), command.output()


@pytest.mark.slow(60)
def test_a_run_resumes_after_signals_and_a_damaged_checkpoint(run, tiny_file, tmp_path):
    arguments, fallback = ["train", tiny_file, "--out", tmp_path], "from the checkpoint before it"
    with Running(*arguments, start_new_session=True) as command:
        command.until(lambda: epochs(tmp_path) >= 2)
        # Ctrl-C signals the whole process group.
        assert_stops_cleanly(command, lambda: os.killpg(command.process.pid, signal.SIGINT))
        assert fallback not in command.output()

    with Running(*arguments) as command:
        command.until(lambda: epochs(tmp_path) >= 6)
        find_process(command, "RolloutActor").suspend()  # so that it cannot exit by itself
        assert_stops_cleanly(command, command.process.terminate)
        assert fallback not in command.output()

    (tmp_path / "checkpoint.pt").write_bytes(b"what a power cut left")
    with Running(*arguments) as command:
        command.until(lambda: epochs(tmp_path) >= 14)  # in adversarial training
        command.process.suspend()
        find_process(command, "ray::DashboardAgent").suspend()
        command.process.kill()
        deadline = time.monotonic() + 60
        while left := command.descendants():  # the watchdog kills them
            assert time.monotonic() < deadline, list(map(title_of, left))
            time.sleep(0.05)
        assert fallback in command.output()

    finished = invoke(*arguments)
    assert finished.exit_code == 0, finished.output
    assert fallback not in finished.stderr
    assert_same_end(tmp_path, run)
    assert [file.name for file in tmp_path.glob("checkpoint*")] == ["checkpoint.pt"]


@pytest.mark.slow(80)
def test_a_run_survives_the_death_of_each_kind_of_actor(tiny_file, tmp_path):
    settings = [
        "resources.learners=2",
        "schedule={generator_pretrain_epochs: 2, generator_epochs: 2, adversarial_epochs: 7}",
    ]
    with Running("train", tiny_file, *settings, "--out", tmp_path / "broken") as command:
        for done, kind in [(4, "RolloutActor"), (6, "DiscriminatorActor"), (8, "RemoteLearner")]:
            command.until(lambda done=done: epochs(tmp_path / "broken") >= done)
            time.sleep(0.1)  # into the next epoch
            find_process(command, kind).kill()
        command.until(lambda: epochs(tmp_path / "broken") == 10)
        assert command.descendants()
        assert command.process.wait(300) == 0, command.output()
        assert not list(map(title_of, command.descendants()))
        assert command.output().count("An actor was lost") == 3
        assert "Traceback" not in command.output()
    unbroken = invoke("train", tiny_file, *settings, "--out", tmp_path / "unbroken")
    assert unbroken.exit_code == 0, unbroken.output
    assert_same_end(tmp_path / "broken", tmp_path / "unbroken")
