"""What `prepare` says about the time that encoding will take. The clock is made up."""

import itertools
from types import SimpleNamespace

import pytest

import rlcap
from rlcap.data.store import Dataset


@pytest.fixture
def a_minute_for_each_batch(monkeypatch):
    ticks = itertools.count(step=60)
    monkeypatch.setattr("rlcap.api.encoding.time", SimpleNamespace(monotonic=ticks.__next__))


@pytest.mark.usefixtures("a_minute_for_each_batch")
def test_photos_and_words_each_get_a_forecast(
    scene_photos, tiny_siglip, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("rlcap.api.encoding.BATCH_SIZE", {"cpu": 8, "cuda": 8})
    monkeypatch.setattr("rlcap.api.encoding._WORDS_AT_ONCE", 1)
    rlcap.prepare(scene_photos, tmp_path, encoder=str(tiny_siglip))
    words = len(Dataset(tmp_path).embedded_words())
    said = [line for line in capsys.readouterr().err.splitlines() if "will take" in line]
    assert said == [
        f"Encoding will take about {batches - 2} minutes more on this machine."
        for batches in (64 // 8, words)
    ]
