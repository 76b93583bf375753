"""`score` on what `caption` writes, against the sources that `prepare` takes."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import rlcap
from rlcap.data.photo_listing import list_photos
from rlcap.metrics.scorer import METRICS
from rlcap.report.caption_rows import FORMATS, Row
from tests.commands import invoke, python
from tests.data.samples import jpeg, write, write_parquet, write_tar

RESULTS = {"-1.jpg": "-a cat, on a mat", "b/2.jpg": "a dog runs", "b/3.jpg": ""}
REFERENCES = {"-1.jpg": "A cat on a mat.", "b/2.jpg": "A dog runs fast.", "b/3.jpg": "A bird."}
TABLE = "image,caption\n" + "".join(f"{name},{text}\n" for name, text in REFERENCES.items())
ROWS = [{"image": name, "caption": text} for name, text in REFERENCES.items()]
SOURCES = {
    "table.csv": TABLE,
    "spreadsheet.txt": "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n"),
    "urls.csv": TABLE.replace("\nb/", "\nhttps://x.test/b/").replace("\n-", "\nC:\\old\\-"),
    "stems.csv": TABLE.replace(".jpg", ""),
    "lines.jsonl": "\n".join(map(json.dumps, ROWS)),
    "fields.json": json.dumps([{"file_name": n, "text": t} for n, t in REFERENCES.items()]),
    "mapping.json": json.dumps(REFERENCES),
    "flickr.token": "".join(f"{name}#0\t{text}\n" for name, text in REFERENCES.items()),
    "coco.json": json.dumps(
        {
            "images": [{"id": i, "file_name": name} for i, name in enumerate(REFERENCES)],
            "annotations": [{"image_id": i, "caption": r["caption"]} for i, r in enumerate(ROWS)],
        }
    ),
    "karpathy.json": json.dumps(
        {
            "images": [
                {"filename": name, "split": "test", "sentences": [{"raw": text}]}
                for name, text in REFERENCES.items()
            ]
        }
    ),
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(results, name="results.csv", folder=""):
    rows = (Row(folder + image, caption, 0.5) for image, caption in results.items())
    Path(name).write_text("".join(FORMATS[Path(name).suffix](rows)), newline="")
    return name


def assert_scored_as_mappings(results, references):
    scores, expected = rlcap.score(results, references), rlcap.score(RESULTS, REFERENCES)
    for name in (*METRICS, "images", "mean_length"):
        assert scores[name] == pytest.approx(expected[name])


@pytest.mark.parametrize("suffix", FORMATS)
def test_results_are_read_as_caption_writes_them(suffix):
    scores = rlcap.score(save(RESULTS, f"x{suffix}"), REFERENCES, per_image=True)
    assert scores == rlcap.score(RESULTS, REFERENCES, per_image=True)


@pytest.mark.parametrize("name", SOURCES)
def test_references_in_any_form_need_no_photos(name):
    Path(name).write_text(SOURCES[name], newline="")
    assert_scored_as_mappings(save(RESULTS, folder="/library/"), name)


def test_references_in_sidecars_shards_and_parquet():
    photos = {name: jpeg(number) for number, name in enumerate(REFERENCES)}
    texts = {name.replace(".jpg", ".txt"): text for name, text in REFERENCES.items()}
    for name, text in texts.items():
        write(Path("set", name), text)
    for name, content in photos.items():
        Path("set", name).write_bytes(content)
    assert_scored_as_mappings(save(RESULTS, folder="set/"), "set")
    write_tar(Path("x.tar"), photos | texts)
    write_parquet(
        Path("x.parquet"), [{"image": photos[n], "caption": REFERENCES[n]} for n in photos]
    )
    for file in ("x.tar", "x.parquet"):
        results = dict(zip(map(str, list_photos(file)), RESULTS.values(), strict=True))
        assert_scored_as_mappings(save(results), file)


def test_a_photo_of_the_same_name_counts_only_if_it_is_a_copy(scene_photos):
    first, second, third = sorted(scene_photos.glob("*.png"))[:3]
    write(Path("set/captions.csv"), "image,caption\n1.png,A cat.\n2.png,A dog.\n")
    Path("other").mkdir()
    for source, target in ((first, "set/1.png"), (second, "set/2.png"), (third, "other/2.png")):
        shutil.copy(source, target)
    Image.open(first).resize((200, 200)).save("other/1.png")
    scores = rlcap.score(save({"1.png": "a", "2.png": "b"}, folder="other/"), "set", per_image=True)
    assert [row["image_id"] for row in scores["per_image"]] == ["other/1.png"]
    assert scores["results_without_references"] == 1


@pytest.mark.parametrize(
    ("results", "references", "message"),
    [
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], "could be 'a/1.jpg' or 'b/1.jpg'"),
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"], "could both be '1.jpg'"),
        (["cats/1.jpg"], ["dogs/1.jpg"], "Unknown image ids"),
        (["cats/1.jpg"], ["/old/dogs/1.jpg", "/old/cats/2.jpg"], "Unknown image ids"),
    ],
)
def test_a_doubtful_match_gets_a_message(results, references, message):
    with pytest.raises(rlcap.UserError, match=message):
        rlcap.score(save(dict.fromkeys(results, "a")), dict.fromkeys(references, "A."))


def test_a_name_that_two_splits_use_is_told_apart_by_its_folder():
    write(Path("x.csv"), "image,caption,split\n1.jpg,A cat.,train\n1.jpg,A dog.,test\n")
    assert rlcap.score(save({"test/1.jpg": "a dog"}), "x.csv")["ROUGE_L"] == 1


def test_the_command_pairs_two_spellings_of_the_paths_and_imports_no_torch():
    write(Path("x.csv"), TABLE.replace("image,caption", "asset,words"))
    files = save(RESULTS, folder="lib/"), "x.csv", "--baseline", save(RESULTS, "b.json", "/m/")
    columns = "--image-column", "asset", "--caption-column", "words"
    done = python("-X", "importtime", "-m", "rlcap", "score", *files, *columns, "--json")
    assert json.loads(done.stdout)["comparison"]["CIDEr"]["difference"] == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"pyarrow", "torch", "ray"} == {"pyarrow"}
    assert "is not a file" in invoke("score", ".", "x.csv", *columns).stderr
