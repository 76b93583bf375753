from pathlib import Path

import pytest

from tests.commands import python

# Leaves text in every kind of buffer, and an object that says if Python tears its module down.
EXITING = """
import atexit, sys, threading
from rlcap.runtime.process import exit_without_freeing

class Witness:
    def __del__(self, write=sys.stderr.write):
        write("torn down")

with exit_without_freeing():
    witness, log, closed = Witness(), open("log", "w"), open("closed", "w")
    closed.close()
    log.write("main ")
    threading.Timer(0.1, log.write, ["thread "]).start()
    atexit.register(log.write, "atexit")
    print("output", end="")
    {ending}
"""

# `cycle` is garbage that only the collector can free. The import sets off many collections.
IMPORTING = """
import gc, weakref
from rlcap.runtime.process import skip_collection_during_imports

class Node:
    pass

def cycle():
    node = Node()
    node.next = node
    return weakref.ref(node)

skip_collection_during_imports()
gc.collect()
before = cycle()
import many_objects
assert before()
after = cycle()
kept = [[] for _ in range(100_000)]
assert not after()
gc.collect()
assert not before()
"""


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(0)", 0), ("sys.exit(2)", 2)])
def test_a_quick_exit_keeps_the_status_and_all_output(tmp_path, ending, status):
    done = python("-c", EXITING.format(ending=ending), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (status, "output", "")
    assert (tmp_path / "log").read_text() == "main thread atexit"


@pytest.mark.parametrize("ending", ["sys.exit('the cause')", "raise KeyError('the cause')"])
def test_an_error_ends_the_process_in_the_usual_way(tmp_path, ending):
    done = python("-c", EXITING.format(ending=ending), cwd=tmp_path)
    assert (done.returncode, "the cause" in done.stderr) == (1, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_an_error(tmp_path):
    ending = "sys.stdout = open('/dev/full', 'w'); print('lost'); sys.exit(0)"
    done = python("-c", EXITING.format(ending=ending), cwd=tmp_path)
    assert (done.returncode, "No space left" in done.stderr) == (120, True)


def test_collection_skips_imports_and_frees_their_garbage_later(tmp_path):
    (tmp_path / "many_objects.py").write_text("kept = [[] for _ in range(100_000)]")
    done = python("-c", IMPORTING, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
