import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from pyarrow import fs

from rlcap import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.formats import Format
from tests.storage.gcs_server import gcs_bucket

THING = Format("thing", 1)


@pytest.fixture
def gcs():
    with gcs_bucket() as address_and_writes:
        yield address_and_writes


@pytest.fixture(params=["disk", "s3", "gcs", "other"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr("rlcap.storage.leases._RENEWAL_SECONDS", 0.1)
    if request.param == "s3":
        return Folder.at(request.getfixturevalue("bucket")) / "a folder"
    if request.param == "gcs":
        return Folder.at(request.getfixturevalue("gcs")[0]) / "a folder"
    if request.param == "other":  # has folders and renames, like HDFS
        return Folder(fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "it", "other://it")
    return Folder.at(tmp_path / "new")


def test_an_interrupted_write_leaves_the_earlier_file(folder):
    def write_half():
        with folder.create("file") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    folder.write("file", b"whole")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert (folder.names(), folder.read("file")) == ({"file"}, b"whole")


def test_a_file_that_is_being_replaced_is_read_whole(folder):
    folder.write_json("file", [])
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(lambda: [folder.write_json("file", [0] * n) for n in range(40)])
        while not writing.done():
            assert not any(folder.read_json("file"))
    assert len(folder.read_json("file")) == 39


def test_a_subfolder_is_listed_and_removed_in_any_process(folder):
    (folder / "trials" / "1").write("file", b"deep")
    folder.write("trials.json", b"[]")
    folder = pickle.loads(pickle.dumps(folder))
    assert (folder.names(), (folder / "trials").names()) == ({"trials", "trials.json"}, {"1"})
    folder.remove("trials")
    assert folder.names() == {"trials.json"}


def test_a_lease_is_rewritten_at_most_once_a_second_as_gcs_demands(gcs):
    address, read_writes = gcs
    with (folder := Folder.at(address) / "run").lock():
        end = time.monotonic() + 1.3
        while time.monotonic() < end:
            folder.write(f"file {time.monotonic()}", b"")
            time.sleep(0.05)
        folder.check_lock()
    writes = read_writes()
    times = [at for name, at in writes if name == writes[0][0]]
    assert min(later - earlier for earlier, later in pairwise(times)) >= 1


def test_a_full_disk_gives_a_message_and_keeps_the_earlier_file(tmp_path):
    (folder := Folder.at(tmp_path)).write("file", b"whole")
    (tmp_path / "file.partial").symlink_to("/dev/full")
    with pytest.raises(UserError, match="file could not be written: No space left"):
        folder.write("file", b"more")
    assert (folder.names(), folder.read("file")) == ({"file"}, b"whole")


def test_a_locked_folder_and_a_folder_of_another_kind_are_refused(folder):
    with folder.claim(THING), pytest.raises(UserError, match="Another process"):
        folder.claim(THING).__enter__()
    with folder.claim(THING) as manifest:
        assert manifest == {"format_version": 1}
    with pytest.raises(UserError, match="holds other files"):
        folder.share(Format("other", 1))


def test_a_lock_has_one_holder_at_a_time(folder):
    def count(_):
        with folder.lock():
            number = folder.read_json("count")
            time.sleep(0.02)
            folder.write_json("count", number + 1)

    folder.write_json("count", 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(8)))
    assert folder.read_json("count") == 8


def test_a_killed_process_holds_no_lock_on_s3(bucket, monkeypatch):
    script = (
        "import os, sys; from rlcap.storage.folder import Folder\n"
        "with Folder.at(sys.argv[1]).lock(): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, bucket])
    left = (locks := Folder.at(bucket) / ".lock").names()
    monkeypatch.setattr("rlcap.storage.leases._LIFE_SECONDS", 2)
    with Folder.at(bucket).lock(wait=False):
        assert len(left) == len(locks.names()) == 1
        assert locks.names() != left


def test_a_node_fetches_each_version_of_a_file_once(bucket):
    def copies():
        local = folder.workspace()
        infos = local.filesystem.get_file_info(fs.FileSelector(local.path))
        return [(info.size, info.mtime_ns) for info in infos if info.base_name != ".lock"]

    (folder := Folder.at(bucket) / "data").write("table", b"first")
    assert folder.map("table").read() == b"first"
    before = copies()
    assert (Folder.at(f"{bucket}/data/").map("table").read(), copies()) == (b"first", before)
    folder.write("table", b"second")
    assert (folder.map("table").read(), len(copies())) == (b"second", 1)


@pytest.mark.parametrize("options", ["", "?region=us-east-1"])
@pytest.mark.parametrize("name", ["run", "my run", "läufe/#1 100%"])
def test_a_folders_address_opens_the_same_folder(bucket, options, name):
    (inner := Folder.at(f"{bucket}/{options}") / name / "data").write("file", b"here")
    assert Folder.at(inner.address).read("file") == b"here"


def test_an_address_with_a_secret_is_refused_without_repeating_it():
    with pytest.raises(UserError, match="credentials") as refusal:
        Folder.at("s3://key:hush/hush@bucket/run")
    assert "hush" not in str(refusal.value)
