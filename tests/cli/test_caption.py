"""The inputs and outputs of `rlcap caption` and `Captioner`, with a stored model."""

import csv
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner, _NamedTextIOWrapper

from rlcap.api import captioner
from rlcap.cli import main
from rlcap.data.photos import load_photo
from tests.data.samples import jpeg, write, write_parquet, write_tar

MODEL = Path(__file__).parents[1] / "stored/v2/model"
CAPTION = "A\tdog\n\x1b[31mruns"


class Encoder:
    """Gives features in the stored model's shapes."""

    def load(self, photo):
        return load_photo(photo, 2)

    def __call__(self, pixels):
        features = (pixels / 255).half().reshape(-1, 3, 4)
        return features[:, 0], features[:, 1:]


@pytest.fixture(autouse=True)
def _small_encoder(monkeypatch, tmp_path):
    monkeypatch.setattr(captioner, "load_encoder", lambda *_: Encoder())
    monkeypatch.chdir(tmp_path)


def caption(*arguments):
    return CliRunner().invoke(main, ["caption", str(MODEL), *arguments], color=True)


def test_the_captioner_takes_bytes_and_open_files_alone_or_in_lists():
    Path("x.jpg").write_bytes(content := jpeg(0))
    model = captioner.Captioner.load(MODEL, "cpu")
    [expected] = model.caption("x.jpg")
    with Path("x.jpg").open("rb") as file:
        inputs = [content, bytearray(content), io.BytesIO(content), file, file]
        assert [model.caption(each) for each in inputs] == [[expected]] * 5
        assert model.caption(inputs) == [expected] * 5


def test_pictures_in_other_formats_are_counted_and_named():
    for name in ("logo.svg", "raw/1.CR2", "notes.txt"):
        write(Path(name), "")
    assert (caption(".").exit_code, "logo.svg" in caption(".").stderr) == (2, True)
    Path("x.jpg").write_bytes(jpeg(0))
    result = caption(".")
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 1)
    assert "skipped (2):\n  logo.svg\n  raw/1.CR2\n" in result.stderr
    assert "notes.txt" not in result.stderr


def test_photos_in_tar_and_parquet_files_are_captioned():
    write_tar(Path("x.tar"), {"0.jpg": jpeg(0), "0.cls": "1"})
    write_parquet(Path("x.parquet"), [{"image": {"bytes": jpeg(0), "path": None}}])
    rows = json.loads(caption("x.tar", "x.parquet", "x.parquet::image#0", "--json").stdout)
    assert [row["image"] for row in rows] == ["x.tar::0.jpg#0", *["x.parquet::image#0"] * 2]


def test_control_characters_are_shown_as_text_except_in_piped_json_and_csv(monkeypatch):
    monkeypatch.setattr(captioner.Decoder, "caption", lambda *_: [[CAPTION]])
    monkeypatch.setattr(captioner.Decoder, "describe", lambda *_: [[(CAPTION, 0.123456)]])
    Path(name := "\x1b[2J.jpg").write_bytes(jpeg(0))
    write(Path("\x1b[1m.jpg"), "broken")
    result = caption(".")
    assert result.stdout == "\\x1b[2J.jpg\tA\\tdog\\n\\x1b[31mruns\n"
    assert "Skipped \\x1b[1m.jpg" in result.stderr
    row = {"image": name, "caption": CAPTION, "confidence": 0.1235}
    assert json.loads(caption(name, "--json").stdout) == [row]
    table = list(csv.reader(io.StringIO(caption(name, "--csv").stdout)))
    assert table == [list(row), [name, CAPTION, "0.1235"]]
    monkeypatch.setattr(_NamedTextIOWrapper, "isatty", lambda _: True)
    assert "\\x1b[2J.jpg,A\\tdog\\n\\x1b[31mruns" in caption(name, "--csv").stdout
