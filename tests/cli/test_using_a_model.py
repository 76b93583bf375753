import csv
import json
import shutil
from pathlib import Path

import pytest

import rlcap
from tests.commands import invoke


@pytest.fixture
def photos(scene_photos):
    return sorted(scene_photos.glob("*.png"))[:3]


def test_a_photo_gets_the_same_caption_from_a_file_and_from_its_dataset(
    run, scene_photos, scene_data, tmp_path
):
    model = shutil.copytree(run / "model", tmp_path / "moved")
    results = tmp_path / "results.json"
    scored = invoke("eval", model, "--data", scene_data, "--results", results, "--json")
    assert json.loads(scored.stdout)["images"] == 8
    captioned = json.loads(invoke("caption", model, scene_photos, "--json").stdout)
    captions = {Path(entry["image"]).name: entry["caption"] for entry in captioned}
    assert len(captions) == 64
    assert all(captions[e["image_id"]] == e["caption"] for e in json.loads(results.read_text()))


def test_caption_skips_a_broken_photo_and_escapes_a_spreadsheet_formula(
    run, photos, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photos[0], "=1+1.png")
    Path("1 broken.jpg").write_bytes(photos[0].read_bytes()[:200])
    Path("notes.txt").write_text("not a photo")
    done = invoke("caption", run / "model", ".", "--csv")
    assert [row[0] for row in csv.reader(done.stdout.splitlines())] == ["image", "'=1+1.png"]
    assert done.exit_code == 2
    assert "1 broken.jpg" in done.stderr
    assert "notes.txt" not in done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade rlcap"),
        ({"encoder": "vgg16.tv_in1k"}, "Prepare the data with --encoder vgg16.tv_in1k"),
        ({"vocabulary": ["<end>", "<unknown>", "a"]}, "belongs to another model"),
    ],
)
def test_an_unusable_model_gets_a_message(run, scene_data, tmp_path, change, message):
    manifest = shutil.copytree(run / "model", tmp_path / "model") / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    done = invoke("eval", manifest.parent, "--data", scene_data)
    assert (done.exit_code, message in done.stderr) == (2, True), done.output


def test_caption_and_eval_take_the_ways_to_decode(run, scene_data, photos):
    model, captioner = run / "model", rlcap.Captioner.load(run / "model")
    # The tiny model may repeat itself and never end a caption. A maximum length makes every beam
    # end, so three captions exist whatever weights this CPU's rounding led to.
    options = ["--count", 3, "--max-length", 12, "--json"]
    rows = json.loads(invoke("caption", model, *photos[:2], *options).stdout)
    several = captioner.alternatives(photos[:2], 3, max_length=12)
    assert [row["image"] for row in rows] == [str(photo) for photo in photos[:2] for _ in range(3)]
    assert [row["caption"] for row in rows] == [*several[0], *several[1]]
    assert [len(set(own)) for own in several] == [3, 3]
    assert [own[0] for own in several] == captioner.caption(photos[:2], max_length=12)
    assert [own[0] for own in captioner.alternatives(photos, 3)] == captioner.caption(photos)
    assert captioner.caption(photos, top_k=1) == captioner.caption(photos, 1, length_bonus=0)

    options = ["--temperature", 2, "--max-length", 4, "--json"]
    scores = json.loads(invoke("eval", model, "--data", scene_data, *options).stdout)
    assert (scores["method"], scores["mean_length"] <= 4) == ("sample", True)
    refused = invoke("caption", model, photos[0], "--top-p", 2, "--json")
    assert (refused.exit_code, refused.stdout) == (2, "")
