"""House rules and confidence through `Captioner`, the commands and the model's folder."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rlcap
from rlcap.api import captioner
from rlcap.generators.confidence import fit_confidence
from rlcap.generators.saved import SavedModel
from rlcap.storage.folder import Folder
from tests.cli.test_caption import Encoder
from tests.commands import invoke
from tests.data.samples import jpeg

STORED = Path(__file__).parents[1] / "stored/v3"
PHOTOS = list(np.random.default_rng(0).integers(256, size=(5, 2, 2, 3), dtype=np.uint8))


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(captioner, "load_encoder", lambda *_: Encoder())
    return SavedModel.open(STORED / "model")


def saved(model, folder, **changes):
    replace(model, **changes).save(Folder.at(folder))
    return folder


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("decoding", [{}, {"count": 2, "beam": 3}, {"temperature": 3}])
def test_describing_gives_the_same_rows_in_any_batch(decoding):
    one = rlcap.Captioner.load(STORED / "model", "cpu")
    photos = [*PHOTOS[:2], b"broken", *PHOTOS[2:]]
    rows = list(one.describe(photos, batch_size=2, **decoding))
    assert [row.image for row in rows if row.error] == [b"broken"]
    rows = [row for row in rows if not row.error]
    assert [row.caption for row in rows] == [text for _, text in one.stream(PHOTOS, **decoding)]
    assert all(0 < row.confidence < 1 for row in rows)
    loaded = one.describe_loaded([*map(one.photo_loader(**decoding), PHOTOS)], **decoding)
    found = [row.confidence for own in loaded for row in own]
    assert found == pytest.approx([row.confidence for row in rows], abs=1e-4)


def test_a_saved_fit_is_used_and_checked(model, tmp_path):
    rng = np.random.default_rng(0)
    vectors = rng.normal([1, 0, 0, 0], 0.03, (60, 4))
    fit = fit_confidence(rng.random((20, 3)), rng.random(20), vectors[:20], vectors[20:])
    one = rlcap.Captioner.load(saved(model, tmp_path, confidence=fit), "cpu")
    familiar, strange = np.zeros((2, 2, 2, 3), np.uint8)
    familiar[0, 0, 0] = strange[0, 0, 1] = 255
    high, low = (row.confidence for row in one.describe([familiar, strange]))
    assert high > 0.1 > 0.001 > low
    (tmp_path / "confidence.safetensors").write_bytes(fit._replace(familiarity=None).to_bytes())
    with pytest.raises(rlcap.UserError, match=r"confidence\.safetensors is damaged"):
        SavedModel.open(tmp_path)


def test_saved_rules_hold_and_the_command_adds_to_them(model, tmp_path):
    folder = saved(model, tmp_path / "model", decoding=model.decoding.updated(ban=["Red"]))
    results = tmp_path / "results.json"

    def captions(*options):
        done = invoke("eval", folder, "--data", STORED / "data", "--results", results, *options)
        assert done.exit_code == 0, done.output
        return {entry["caption"] for entry in json.loads(results.read_text())}

    assert captions() == {"A blue circle.", "A blue star.", "A circle.", "A star."}
    added = " ".join(captions("--ban", "blue", "--ban", "star"))
    assert [word for word in ("red", "blue", "star", "circle") if word in added] == ["circle"]
    assert max(map(len, captions("--max-characters", 12))) == len("A blue star.")
    assert captions("--max-characters", 5) == {""}

    (photo := tmp_path / "x.jpg").write_bytes(jpeg(0))
    done = invoke("caption", folder, photo, "--max-characters", 5)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "x.jpg: the model found no whole caption" in done.stderr
    with pytest.raises(rlcap.PhotoError, match="house rules"):
        rlcap.Captioner.load(folder, "cpu").caption(photo, max_characters=5)


@pytest.mark.parametrize("method", ["beam", "sample", "consensus"])
def test_an_untrained_pretrained_model_keeps_to_a_ban_and_has_a_confidence(tiny_vlm, method):
    model = SavedModel.open(tiny_vlm().name)
    model.generator.architecture["max_length"] = 6
    one = rlcap.Captioner(model, captioner.default_device("cpu"))
    plain = one.caption(PHOTOS[:2], method=method)
    rows = list(one.describe(PHOTOS[:2], method=method, ban=plain[1]))
    assert plain[1] not in rows[1].caption
    assert rows[0].caption == plain[0]
    assert all(0 < row.confidence < 1 for row in rows)
