import os
import shutil
import subprocess
import sys
import tempfile

import psutil
import pytest

import rlcap
from rlcap.metrics.java import run_java
from rlcap.metrics.scoring import METRICS

REFERENCES = {
    0: ["A cat sits\r\non a mat.", "The kitten's resting\u2028on a rug", "A mat"],
    1: ["A dog is running in a café."],
    2: ["Two birds on a wire.", "Birds ||| sitting"],
}
RESULTS = {0: "a cat is sitting\ron the carpet", 1: "A DOG RUNS IN A CAFÉ", 2: ""}


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Puts a shell script first on PATH, under the name of Java."""

    def install(script):
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not on PATH")
def test_the_official_pipeline_agrees_and_adds_meteor_in_any_locale(tmp_path, monkeypatch):
    (tmp_path / "mes données").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "mes données"))
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=tr -Dfile.encoding=ISO-8859-1")
    scores = rlcap.score(RESULTS, REFERENCES, official=True, per_image=True)

    ours = rlcap.score(RESULTS, REFERENCES)
    assert [scores[name] for name in METRICS] == pytest.approx([ours[name] for name in METRICS])
    # From pycocoevalcap's Meteor().compute_score, recorded because each start takes ten seconds.
    assert scores["METEOR"] == pytest.approx(0.270789093)
    each = [row["METEOR"] for row in scores["per_image"]]
    assert each == pytest.approx([0.315206767, 0.393376174, 0])


def test_missing_java_is_reported_before_any_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(rlcap.UserError, match="`java`, which is not on PATH"):
        rlcap.score("missing.json", "missing.json", official=True)


def test_a_java_failure_is_reported_with_its_stderr(fake_java):
    fake_java("echo 'no runtime' >&2; exit 1")
    with pytest.raises(rlcap.UserError, match="status 1: 'no runtime'"):
        rlcap.score(RESULTS, REFERENCES, official=True)


def test_java_is_stopped_at_the_timeout(fake_java):
    fake_java("exec sleep 600")
    before = psutil.Process().children()
    with pytest.raises(rlcap.UserError, match="stopped after"):
        run_java([], seconds=0.2)
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_java_ends_when_rlcap_is_killed(fake_java, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    fake_java(f"exec >'{pipe}'; echo started; sleep 3 >&-; echo survived")
    script = "from rlcap.metrics.java import run_java; run_java([], 600)"
    with subprocess.Popen([sys.executable, "-c", script]) as parent, pipe.open() as java_output:
        assert java_output.readline() == "started\n"
        parent.kill()
        assert java_output.read() == ""


@pytest.mark.parametrize(
    ("references", "message"),
    [({1: ["红色的球在桌子上"]}, "scores words only"), ({1: ["a dog"] * 101}, "--official is 100")],
)
def test_input_that_the_official_pipeline_cannot_score_is_refused(fake_java, references, message):
    fake_java("exit 0")
    with pytest.raises(rlcap.UserError, match=message):
        rlcap.score({1: "a dog"}, references, official=True)
