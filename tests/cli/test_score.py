import json
import resource
import subprocess
import sys

import pytest
from click.testing import CliRunner

import rlcap
from rlcap.cli import main

COMMAND = [sys.executable, "-B", "-m", "rlcap", "score"]
FILES = {
    "results": {"1": "a cat on a mat", "2": "a dog with a"},
    "baseline": {"1": "a cat", "2": "a dog"},
    "references": {"1": ["A cat on a mat."], "2": ["A dog with a ball."], "3": ["A bird."]},
    "single": {"1": "a cat"},
    "unknown": {"\x1b[2J": "a cat"},
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in FILES.items():
        (tmp_path / name).write_text(json.dumps(value))


def run(arguments):
    return CliRunner().invoke(main, ["score", *arguments.split()])


def test_json_is_what_the_function_returns_and_per_image_scores_go_to_their_file(tmp_path):
    result = run("results references --baseline baseline --per-image each.json --json")
    expected = rlcap.score("results", "references", baseline="baseline", per_image=True)
    assert json.loads((tmp_path / "each.json").read_text()) == expected.pop("per_image")
    assert json.loads(result.stdout) == expected


def test_the_table_shows_scores_intervals_the_comparison_and_diversity():
    result = run("results references --baseline baseline --training-captions references")
    rows = {line.split()[0]: line.split()[1:] for line in result.stdout.splitlines() if line}
    assert rows["Scored"] == ["2", "of", "3", "images."]
    assert rows["ROUGE_L"][:6] == ["0.9357", "0.8714", "to", "1.0000", "0.5304", "+0.4053"]
    assert rows["novel"][0] == rows["broken"][0] == "50.0%"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing references", "Cannot read missing"),
        ("unknown references", r"Unknown image ids in unknown: '\x1b[2J'"),
        ("results references --per-image results", "would overwrite the input results"),
    ],
)
def test_a_mistake_ends_with_status_2_and_a_message(arguments, message):
    result = run(f"{arguments} --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_warnings_go_to_stderr_and_nothing_heavy_is_imported():
    command = [sys.executable, "-X", "importtime", "-m", "rlcap", "score", "single", "references"]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["CIDEr"] == 0
    assert "CIDEr over a single image" in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "ray", "pydantic"}


def test_a_failed_write_leaves_the_earlier_per_image_file_whole(tmp_path):
    (tmp_path / "each.json").write_text("earlier")
    before = set(tmp_path.iterdir())
    done = subprocess.run(
        [*COMMAND, "results", "references", "--per-image", "each.json"],
        capture_output=True,
        text=True,
        # As on a full disk, a write fails part of the way through.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert done.returncode == 2
    assert "Cannot write each.json" in done.stderr
    assert (tmp_path / "each.json").read_text() == "earlier"
    assert set(tmp_path.iterdir()) == before


def test_per_image_keeps_a_symlink_and_the_files_permissions(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (tmp_path / "link").symlink_to(target)
    run("results references --per-image link")
    assert (tmp_path / "link").is_symlink()
    assert len(json.loads(target.read_text())) == 2
    assert target.stat().st_mode & 0o777 == 0o600


def test_per_image_writes_to_redirected_stdout_and_notices_go_to_stderr(tmp_path):
    (tmp_path / "unspaced").write_text(json.dumps({1: "红色的球", 2: "蓝色的盒子"}))
    command = [*COMMAND, "unspaced", "unspaced", "--json", "--per-image", "/dev/stdout"]
    with (tmp_path / "out").open("w") as out:
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, check=True)
    text = (tmp_path / "out").read_text()
    rows, end = json.JSONDecoder().raw_decode(text)
    assert (len(rows), json.loads(text[end:])["unit"]) == (2, "character")
    assert "characters are scored" in done.stderr
