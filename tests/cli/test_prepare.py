import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rlcap.cli import main
from tests.data.samples import draw_photos, write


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
