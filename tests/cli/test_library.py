"""`rlcap caption --out`, with a stored model."""

import json
import os
import shutil
from pathlib import Path

import pytest

import rlcap
from rlcap.api import captioner, library
from rlcap.data.caption_store import open_store
from rlcap.data.photo_listing import list_photos
from rlcap.models.encoder import load_encoder
from tests.api.test_exporting import save_model
from tests.cli.test_caption import MODEL, Encoder
from tests.commands import invoke, python
from tests.data.samples import jpeg, write_tar


@pytest.fixture(autouse=True)
def batches(monkeypatch, tmp_path):
    """Ten photos and a broken one. The list gets the size of each batch that is encoded."""
    sizes = []

    class Counting(Encoder):
        def __call__(self, pixels):
            sizes.append(len(pixels))
            return super().__call__(pixels)

    monkeypatch.setattr(captioner, "load_encoder", lambda *_: Counting())
    monkeypatch.setattr(library, "_BATCH_SIZE", 4)
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in range(10):
        Path(f"photos/{number}.jpg").write_bytes(jpeg(number))
    Path("photos/1 broken.jpg").write_text("broken")
    return sizes


def caption(*arguments, model=MODEL):
    return invoke("caption", model, "photos", *arguments)


def test_the_file_has_what_is_printed_and_broken_photos_are_reported(monkeypatch):
    monkeypatch.setattr(library, "_BATCH_SIZE", 32)
    Path(os.fsdecode(b"photos/=\xff.jpg")).write_bytes(jpeg(0))
    for kind in ("csv", "json"):
        printed, done = (
            caption(f"--{kind}", "--count", 2),
            caption("--out", f"x.{kind}", "--count", 2),
        )
        assert Path(f"x.{kind}").read_bytes() == printed.stdout_bytes
        assert (done.exit_code, done.stdout) == (2, "")
        assert "Skipped photos/1 broken.jpg: it is not a photo" in done.stderr
    done = caption("--out", "new/x.jsonl", "--count", 2, "--json")
    assert json.loads(done.stdout) == {"photos": 12, "unchanged": 0, "skipped": 1}
    rows = list(map(json.loads, Path("new/x.jsonl").read_text().splitlines()))
    assert rows == json.loads(printed.stdout)
    assert all(0 <= row["confidence"] == round(row["confidence"], 4) <= 1 for row in rows)


@pytest.mark.parametrize("stop", [1, 2, 3])
def test_an_interrupted_call_resumes_with_the_same_batches_to_the_same_file(
    batches, monkeypatch, stop
):
    assert "Captioned 4 of 11 photos, about" in caption("--out", "whole.csv", "--seed", 1).stderr
    unbroken, add = batches.copy(), library.CaptionStore.add
    batches.clear()

    def interrupted(outcomes):
        yield from outcomes
        if len(batches) == stop:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(library.CaptionStore, "add", lambda self, new: add(self, interrupted(new)))
        assert caption("--out", "x.csv", "--seed", 1).exit_code == 1
    batches.clear()
    assert caption("--out", "x.csv", "--seed", 1).exit_code == 2
    assert batches == unbroken[stop - 1 :]
    assert Path("x.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_a_later_call_captions_only_what_is_new_or_changed(batches):
    def captioned(*paths, model=MODEL, **decoding):
        batches.clear()
        rlcap.caption_library(model, ["photos", *paths], "x.json", **decoding)
        return sum(batches)

    assert [captioned(), captioned(), captioned("photos/0.jpg")] == [10, 0, 0]
    Path("photos/0.jpg").touch()
    Path("photos/1.jpg").unlink()
    Path("photos/2.jpg").write_text("broken now")
    Path("photos/3.jpg").write_bytes(jpeg(33))
    Path("photos/1 broken.jpg").write_bytes(jpeg(11))
    write_tar(Path("x.tar"), {"0.jpg": jpeg(20)})
    assert [captioned("x.tar"), captioned("x.tar"), captioned()] == [3, 0, 0]
    ours, fresh = json.loads(Path("x.json").read_text()), json.loads(caption("--json").stdout)
    assert ours == [
        row | {"confidence": pytest.approx(row["confidence"], abs=0.01)} for row in fresh
    ]

    assert captioned(model=shutil.copytree(MODEL, "moved")) == 0
    weights = bytearray(Path("moved/model.safetensors").read_bytes())
    weights[-4] ^= 1
    Path("moved/model.safetensors").write_bytes(weights)
    assert [captioned(model="moved"), captioned(model="moved", beam=2)] == [9, 9]


def test_no_file_and_no_edit_of_a_users_is_lost(batches, monkeypatch):
    Path("mine.csv").write_text("mine")
    assert "Choose another name" in caption("--out", "mine.csv").stderr
    assert sorted(path.name for path in Path().iterdir()) == ["mine.csv", "photos"]

    Path("link.csv").symlink_to("x.csv")
    caption("--out", "link.csv")
    written = Path("x.csv").read_bytes()
    Path("x.csv").write_text("corrected")
    assert "has been edited" in caption("--out", "x.csv").stderr
    Path("x.csv").rename("corrected.csv")
    batches.clear()
    caption("--out", "x.csv")
    assert (batches, Path("link.csv").read_bytes()) == ([], written)

    monkeypatch.setattr(library, "_save_all", lambda *_: Path("x.csv").write_text("meanwhile"))
    assert "has been edited" in caption("--out", "x.csv").stderr
    texts = [Path(f"{name}.csv").read_text() for name in ("mine", "corrected", "x")]
    assert texts == ["mine", "corrected", "meanwhile"]


def test_a_second_call_is_refused_until_the_first_has_ended_or_been_killed():
    with open_store(Path("x.csv"), ""):
        assert "Another process is writing" in caption("--out", "x.csv").stderr
    killed = (
        "import os, pathlib; from rlcap.data.caption_store import open_store\n"
        "with open_store(pathlib.Path('x.csv'), '') as store:\n"
        "    store.write_file(os.kill(os.getpid(), 9) for _ in 'x')"
    )
    assert python("-c", killed).returncode == -9
    assert "Wrote the captions of 10 photos" in caption("--out", "x.csv").stderr
    assert sorted(path.name for path in Path().iterdir()) == [".x.csv.rlcap", "photos", "x.csv"]


PEAK_MEMORY = """
import sys, tracemalloc
from pathlib import Path
from rlcap.data.caption_store import open_store

paths = (Path(f"{folder}/{n}.jpg") for folder in range(int(sys.argv[1])) for n in range(500))
with open_store(Path(f"{sys.argv[1]}.csv"), "") as store:
    tracemalloc.start()
    store.list_photos(paths)
    store.add((photo, "", [("A caption.", 0.5)]) for photo in store.pending())
    store.write_file(f"{path}\\n" for path, _ in store.outcomes())
    print(tracemalloc.get_traced_memory()[1])
"""


def test_the_list_of_photos_and_their_captions_are_not_kept_in_memory():
    def peak(folders):
        done = python("-c", PEAK_MEMORY, folders)  # tracemalloc counts every thread of a process
        assert len(Path(f"{folders}.csv").read_text().split()) == 500 * folders
        return int(done.stdout)

    assert peak(40) < 1.5 * peak(4)
    assert next(list_photos(["photos", "missing.tar"])) == Path("photos/0.jpg")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "x.xlsx"], "ends in .csv"),
        (["--out", "x.csv", "--csv"], "Choose one"),
        (["--address", "auto"], "Add --out"),
        (["--out", "x.csv", "--top-p", 2], "out of range"),
    ],
)
def test_a_mistake_writes_nothing(arguments, message):
    done = caption(*arguments)
    assert (done.exit_code, message in done.stderr) == (2, True)
    assert list(Path().iterdir()) == [Path("photos")]


@pytest.mark.usefixtures("shared_ray")
def test_a_cluster_writes_the_same_file_from_relative_paths_that_its_nodes_lack(
    tiny_vlm, monkeypatch
):
    monkeypatch.setattr(captioner, "load_encoder", load_encoder)
    monkeypatch.setattr("rlcap.distributed.photo_tasks._CPUS", 1)
    model = save_model(tiny_vlm(), Path("model"))
    done = [
        caption("missing.jpg", "--out", *more, model=model)
        for more in (["here.json"], ["there.json", "--address", "auto"])
    ]
    here, there = (json.loads(Path(f"{name}.json").read_text()) for name in ("here", "there"))
    assert len(here) == 10
    assert there == [
        row | {"confidence": pytest.approx(row["confidence"], abs=0.01)} for row in here
    ]
    skipped = [[line for line in d.stderr.splitlines() if "Skipped" in line] for d in done]
    assert (skipped[1], len(skipped[0])) == (skipped[0], 2)
    assert "of the cluster" in done[1].stderr
