"""Reranking through `eval`, `Captioner`, `caption --out` and a run's end, on tiny models."""

import json
import os
import threading

import pytest
import torch

import rlcap
from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel
from rlcap.training.context import RunContext
from rlcap.training.rollout_worker import RolloutWorker
from tests.commands import invoke
from tests.saved_models import evaluated, save_reranking


@pytest.fixture
def model(run, grounded_scene_data, tmp_path):
    name = Dataset(grounded_scene_data).image_text_model
    return save_reranking(run / "model", name, tmp_path / "model")


def test_every_interface_gives_the_same_reranked_captions(
    model, grounded_scene_data, scene_data, scene_photos, tiny, tmp_path
):
    expected = evaluated(model, grounded_scene_data)
    assert expected != evaluated(model, grounded_scene_data, beam=8)
    assert expected == evaluated(model, grounded_scene_data, confidence=True)
    assert expected == evaluated(model, scene_data)  # which has no embeddings

    photos, texts = [scene_photos / name for name in expected], list(expected.values())
    assert rlcap.Captioner.load(model).caption(photos, batch_size=3) == texts
    assert invoke("caption", model, *photos, "--out", tmp_path / "all.json").exit_code == 0
    assert [row["caption"] for row in json.loads((tmp_path / "all.json").read_text())] == texts

    saved = SavedModel.open(model)
    context = RunContext(tiny({"data.path": str(grounded_scene_data)}))
    worker = RolloutWorker(context, torch.device("cpu"))
    worker.generator, rows = (
        saved.frozen_generator(torch.device("cpu")),
        context.dataset.rows("test"),
    )
    assert worker.caption_as_shipped(saved, rows) == texts
    assert worker.signals_as_shipped(saved, rows)[0] == texts


def test_a_pipe_is_read_once_and_a_broken_photo_keeps_its_name(model, scene_photos, tmp_path):
    captioner, photo = rlcap.Captioner.load(model), min(scene_photos.glob("*.png"))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[photo.read_bytes()], daemon=True).start()
    reader, writer = os.pipe()
    os.write(writer, photo.read_bytes())
    os.close(writer)
    with os.fdopen(reader, "rb") as stream:
        assert captioner.caption([pipe, stream]) == captioner.caption(photo) * 2
    (tmp_path / "bad.jpg").write_text("no photo")
    with (tmp_path / "bad.jpg").open("rb") as file:
        for broken in (file, tmp_path / "bad.jpg", tmp_path / "gone/bad.jpg"):
            with pytest.raises(rlcap.PhotoError, match=r"bad\.jpg: "):
                captioner.caption(broken)


def test_beam_search_needs_no_image_text_model(run, scene_photos, tmp_path):
    model = save_reranking(run / "model", f"siglip:{tmp_path}/gone", tmp_path / "model")
    photo = min(scene_photos.glob("*.png"))
    done = invoke("caption", model, photo)
    assert (done.exit_code, "give --method beam" in done.stderr) == (2, True)
    assert invoke("caption", model, photo, "--method", "beam").exit_code == 0


def test_an_encoder_that_is_the_image_text_model_reads_a_photo_once(
    tiny, tiny_siglip, scene_photos, shared_ray, tmp_path, monkeypatch
):
    rlcap.prepare(scene_photos, data := tmp_path / "data", encoder=str(tiny_siglip))
    monkeypatch.setattr("rlcap.distributed.validation.LSTM_CONFIDENCE_IMAGES", 3)
    short = {"schedule.generator_pretrain_epochs": 8, "schedule.adversarial_epochs": 0}
    rlcap.train(tiny(short), data=data, out=tmp_path / "run")
    result = json.loads((tmp_path / "run/result.json").read_text())
    scores = rlcap.evaluate(model := tmp_path / "run/model", data, split="val")
    assert result["score"] == pytest.approx(scores["CIDEr"])
    assert SavedModel.open(model).reranker == Dataset(data).encoder

    expected, captioner = evaluated(model, data, method="rerank"), rlcap.Captioner.load(model)
    photos = [scene_photos / name for name in expected]
    assert captioner.caption(photos, method="rerank") == list(expected.values())
    assert len(captioner.photo_loader(method="rerank")(photos[0])) == 1
