"""A process whose lease has expired must not write, whichever way it stalled."""

import pickle
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from pyarrow import fs

from rlcap import UserError
from rlcap.storage import leases
from rlcap.storage.folder import Folder

STALLING = """
import os, signal, sys
from rlcap.storage import leases
from rlcap.storage.folder import Folder

with Folder.at(sys.argv[1]).lock():
    print(flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)
    Folder.at(sys.argv[1] + "/model").write("file", b"stalled")
"""


@pytest.fixture
def run(bucket, monkeypatch):
    """No thread renews its leases, so each test decides when that happens."""
    monkeypatch.setattr(leases, "_RENEWAL_SECONDS", 3600)
    (folder := Folder.at(bucket) / "run").write("file", b"earlier")
    return folder


def expire(run):
    """Does what the next holder does first: deletes the lease's file."""
    for name in (run / ".lock").names():
        if not name.endswith(".partial"):
            run.filesystem.delete_file(f"{run.path}/.lock/{name}")


def test_a_stopped_process_does_not_write_after_another_took_the_lease(bucket, monkeypatch):
    command, run = [sys.executable, "-c", STALLING, bucket], Folder.at(bucket)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as stalled:
        try:
            stalled.stdout.readline()
            monkeypatch.setattr(leases, "_RENEWAL_SECONDS", 0.1)
            monkeypatch.setattr(leases, "_LIFE_SECONDS", 2)
            with run.lock():
                monkeypatch.setattr(leases, "_LIFE_SECONDS", 60)
                (run / "model").write("file", b"new holder")
                stalled.send_signal(signal.SIGCONT)
                assert b"expired" in stalled.communicate(timeout=60)[1]
                assert len((run / ".lock").names()) == 1
        finally:
            stalled.kill()
    assert (run / "model").read("file") == b"new holder"


def test_a_lost_lease_stops_every_change_below_its_folder_and_no_other(run, bucket):
    with run.lock():
        expire(run)
        for change in (
            lambda: run.write("file", b"late"),
            lambda: run.rename("file", "other"),
            lambda: run.remove("file"),
            lambda: Folder.at(f"{bucket}/run/trials/1").write("file", b"late"),
        ):
            with pytest.raises(UserError, match="expired"):
                change()
        assert (run.lost_lock, (run / ".lock").names()) == (True, set())
        Folder.at(f"{bucket}/run2").write("file", b"unrelated")
    assert (run.names() - {".lock"}, run.read("file")) == ({"file"}, b"earlier")


def test_a_lease_is_not_renewed_after_its_lifetime(run, monkeypatch):
    with run.lock():
        monkeypatch.setattr(
            leases, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 21)
        )
        with pytest.raises(UserError, match="expired"):
            run.write("file", b"late")
        assert (run / ".lock").names() == set()


def test_a_late_renewal_is_noticed_by_the_storages_clock(run):
    with run.lock():
        [lease] = leases._held.values()
        lease._written_at -= 21  # as after a suspend, which the process's own clock does not count
        lease._touched_at -= 2
        lease.renew()
        assert (lease.lost, (run / ".lock").names()) == (True, set())


def test_an_upload_that_outlasts_the_lease_is_discarded(run, monkeypatch):
    def slow_upload(*arguments, upload=fs.copy_files):
        upload(*arguments)
        expire(run)

    monkeypatch.setattr(fs, "copy_files", slow_upload)
    with run.lock(), pytest.raises(UserError, match="expired"):
        run.write("file", b"late")
    assert (run.read("file"), (run / ".lock").names()) == (b"earlier", set())


def test_the_next_holder_deletes_an_upload_that_was_about_to_be_moved(run):
    (run / ".lock").write("expired.upload.partial", b"late")
    with run.lock():
        assert not (run / ".lock").has("expired.upload.partial")


def test_a_trial_writes_only_while_the_searchs_lease_holds(run, monkeypatch):
    with run.lock(), monkeypatch.context() as in_another_process:
        trial = pickle.loads(pickle.dumps(run / "trials")) / "1"
        in_another_process.setattr(leases, "_held", {})
        trial.write("file", b"in time")
        expire(run)
        with pytest.raises(UserError, match="expired"):
            trial.write("file", b"late")
    assert trial.read("file") == b"in time"
