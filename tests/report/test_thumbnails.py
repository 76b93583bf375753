import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from rlcap.report.page import render
from rlcap.storage.folder import Folder
from tests.commands import invoke
from tests.finished_runs import edit_json, finished_run


@pytest.fixture
def photos(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def run(tmp_path, photos, monkeypatch):
    monkeypatch.setattr("rlcap.report.pictures.learning_curves", lambda *_: "")  # plots are slow
    return finished_run(tmp_path / "run", photos)


def pictures(page):
    return re.findall(r'"data:image/jpeg;base64,([^"]+)"', page.read_text())


def report(run):
    done = invoke("report", run)
    assert done.exit_code == 0, done.output
    return pictures(run / "report.html")


@pytest.mark.parametrize("deleted", ["report.html", "thumbnails.json"])
def test_the_pictures_are_kept_after_the_photos_moved(run, photos, deleted):
    """A run of 0.3.0 has no thumbnails.json, only its page."""
    before = report(run)
    assert len(set(before)) == 3
    shutil.rmtree(photos)
    (run / deleted).unlink()
    assert report(run) == report(run) == before


def test_another_photo_at_the_same_path_does_not_replace_a_picture(run, photos):
    before = report(run)
    shutil.copy(photos / "a/0.png", photos / "b/0.png")
    assert report(run) == before


def test_an_experiments_page_keeps_its_pictures(run, photos):
    examples = json.loads((run / "result.json").read_text())["examples"]
    result = {"table": [{"epochs": 1}], "examples": [each | {"captions": {}} for each in examples]}
    render(Folder.at(run), "experiment.html", result=result, cells=[[]])
    before = pictures(run / "report.html")
    shutil.rmtree(photos)
    render(Folder.at(run), "experiment.html", result=result, cells=[[]])
    assert (pictures(run / "report.html"), len(before)) == (before, 3)


def test_a_resumed_search_has_pictures_for_its_new_winner(run, photos, monkeypatch):
    first, *others = json.loads((run / "result.json").read_text())["gallery"]["best"]
    paths = [photo["path"] for photo in (first, *others)]
    dataset = SimpleNamespace(rows=lambda _: np.arange(3), column=lambda *_: paths)
    monkeypatch.setattr("rlcap.report.page.Dataset", lambda _: dataset)
    (run / "best.yaml").write_text("data: {path: data}")
    edit_json(run / "result.json", "out_of_time", True)
    edit_json(run / "result.json", "gallery>best", [first])
    earlier = report(run)
    shutil.rmtree(photos)
    edit_json(run / "result.json", "out_of_time", False)
    edit_json(run / "result.json", "gallery>best", others)
    assert len({*earlier, *report(run)}) == 3


def test_an_older_page_is_kept_if_its_pictures_cannot_be_reused(run, photos):
    before = report(run)
    shutil.rmtree(photos)
    (run / "thumbnails.json").unlink()
    edit_json(run / "result.json", "gallery>best>2>path", str(photos / "other.png"))
    assert report(run) == before[:2]
    assert pictures(run / "report.previous.html") == before
