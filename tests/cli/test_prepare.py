import hashlib
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rlcap.cli import main
from rlcap.data.store import Dataset
from tests.data.samples import draw_photos, jpeg, write, write_parquet, write_tar


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_photos(tmp_path / "my photos", ["1.png", "2.png", "3.png"])
    write(tmp_path / "sheet/x.csv", "Bild;de;en\n1.png;Hund;dog\n2.png;Katze;cat\n3.png;Kuh;cow")
    columns = ["--image-column", "Bild", "--caption-column", "de", "--caption-column", "en"]
    places = ["sheet/x.csv", "--images", "my photos", "--out", "data"]
    return ["prepare", *places, *columns, "--encoder", "resnet18.a1_in1k"]


def test_stdout_holds_the_json_alone_or_the_summary(arguments):
    result = CliRunner().invoke(main, [*arguments, "--json"])
    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["images"], summary["captions"]) == (0, 3, 6)
    assert "no splits" in result.stderr
    assert "3 (1 train, 1 val, 1 test)" in CliRunner().invoke(main, arguments).stdout


def test_a_finished_dataset_is_confirmed_without_torch(arguments):
    CliRunner().invoke(main, arguments)
    code = "import sys; sys.modules['torch'] = None; from rlcap.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "0 encoded now" in result.stdout


def prepare(source, out, *options):
    arguments = ["prepare", str(source), "--out", str(out), "--encoder", "resnet18.a1_in1k"]
    return CliRunner().invoke(main, [*arguments, *options], color=True)


def test_embedded_photos_prepare_and_are_not_encoded_again_from_another_container(tmp_path):
    rows = [{"image": jpeg(i), "text": f"<start> Photo {i} <end>"} for i in range(10)]
    rows.append({"image": b"broken", "text": "Broken"})
    write_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet", rows)
    result = prepare(tmp_path / "hub", tmp_path / "data", "--json")
    summary = json.loads(result.stdout)
    assert (summary["images"], summary["marked_captions"], summary["skipped_images"]) == (10, 10, 1)
    assert min(summary["splits"].values()) >= 2
    assert "markers (<start> <end>) from 10 captions" in result.stderr
    for row in Dataset(tmp_path / "data").table.select(["id", "digest", "references"]).to_pylist():
        number = int(row["id"].removeprefix("train-00000-of-00001.parquet::image#"))
        assert row["digest"] == hashlib.sha256(jpeg(number)).hexdigest()
        assert row["references"] == [f"Photo {number}"]

    members = {f"a/{i}.jpg": jpeg(i) for i in range(10)}
    write_tar(tmp_path / "0.tar", members | {f"a/{i}.txt": f"Photo {i}" for i in range(10)})
    again = json.loads(prepare(tmp_path / "0.tar", tmp_path / "data", "--json").stdout)
    assert (again["encoded"], again["splits"]) == (0, summary["splits"])


def test_a_source_with_only_a_test_split_prepares(tmp_path):
    draw_photos(tmp_path, ["1.png", "2.png"])
    file = write(tmp_path / "x.csv", "image,caption,split\n1.png,A dog,test\n2.png,A cat,test")
    result = prepare(file, tmp_path / "data")
    assert "Photos      2 (2 test)" in result.stdout, result.exception
    assert "for `eval` only" in result.stderr


def test_escape_codes_in_names_are_printed_as_text(tmp_path):
    draw_photos(tmp_path, ["1.png", "2.png", "3.png"])
    rows = "".join(f"{name}.png,A dog\n" for name in ("1", "2", "3", "\x1b[2J"))
    result = prepare(write(tmp_path / "\x1b[1m.csv", rows), tmp_path / "\x1b[31m")
    assert result.exit_code == 0
    assert "\x1b" not in result.output
    assert all(code in result.output for code in (r"\x1b[2J.png", r"\x1b[1m.csv", r"\x1b[31m"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nothing --out data", "nothing does not exist"),
        ("sheet --out data", "--image-column"),
        ("sheet --out sheet", "holds other files"),
        ("sheet --out sheet/x.csv", "x.csv"),
        ("sheet --out data --images gone", "gone is not a folder"),
        ("sheet --out data --image-column Bild --caption-column de", "3 of 3 photos are missing"),
    ],
)
@pytest.mark.usefixtures("arguments")
def test_a_mistake_ends_with_a_message_and_status_2(line, message):
    result = CliRunner().invoke(main, ["prepare", *line.split()])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
