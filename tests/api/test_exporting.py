"""An export is held against rlcap's own captions, on tiny random models."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

import rlcap
from rlcap.data.vocabulary import SPECIAL_WORDS, Vocabulary
from rlcap.generators.building import build_generator
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel, SavedNetwork
from rlcap.generators.vlm import merging
from rlcap.generators.vlm.architecture import vlm_architecture
from rlcap.metrics.scorer import METRICS
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import pin
from rlcap.storage.folder import Folder
from tests.commands import invoke
from tests.tiny_vlms import save_tiny_vlm

PROMPT = 'Say it\'s "{{ x }}" %} \\n\nnow'
VALIDATION = {"validation": {f"val/{name}": 0.625 for name in METRICS}}


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    monkeypatch.setattr("rlcap.runtime.devices.cpu_has_bfloat16", lambda: False)


def save_model(base, folder, **decoding):
    """Random adapters, on a base that has not seen them."""
    architecture, words = vlm_architecture(base, PROMPT, 2, 6), Vocabulary(SPECIAL_WORDS, "word")
    torch.manual_seed(0)
    adapters = build_generator(architecture, words).trainable()
    weights = safetensors.torch.save({k: torch.randn_like(v) / 6 for k, v in adapters.items()})
    network, options = SavedNetwork(weights, architecture), DecodingOptions(**decoding)
    SavedModel(network, None, words, str(base), options, VALIDATION).save(Folder.at(folder))
    return folder


def chat(photo, *more):
    return [{"role": "user", "content": [{"type": "image", "image": photo}, *more]}]


@pytest.mark.parametrize(
    ("family", "decoding"),
    [
        ("idefics3", {}),
        ("idefics3", {"beam": 1, "length_bonus": 1.5}),
        ("llava", {"beam": 1, "length_bonus": -1}),
        ("qwen2_5_vl", {}),
    ],
)
def test_the_pipeline_writes_rlcaps_captions_from_only_a_photo(
    tiny_vlm, scene_photos, tmp_path, family, decoding
):
    model, out = save_model(tiny_vlm(family), tmp_path / "model", **decoding), tmp_path / "out"
    side = rlcap.export(model, out)["square"]
    assert (side is not None) == family.startswith("qwen")
    photos = [Image.open(file).resize((90, 60)) for file in sorted(scene_photos.glob("*.png"))[:4]]
    expected = rlcap.Captioner.load(model, "cpu").caption(photos)
    assert expected != rlcap.Captioner.load(tiny_vlm(family).name, "cpu").caption(photos)

    pipeline = transformers.pipeline("image-text-to-text", str(out), device="cpu")
    chats = [chat(photo.resize((side, side)) if side else photo) for photo in photos]
    chats[0][0]["content"].append({"type": "text", "text": ""})
    written = pipeline(chats, return_full_text=False, batch_size=2)
    assert [row[0]["generated_text"].strip() for row in written] == expected
    asked = pipeline.processor.apply_chat_template(chat(None, {"type": "text", "text": "Why?"}))
    assert ("Why?" in asked, PROMPT in asked) == (True, False)
    if side:
        assert pipeline.processor.image_processor(Image.new("RGB", (701, 701)))[
            "image_grid_thw"
        ].tolist() == [[1, 32, 32]]
    local = str(tmp_path.parent).encode()
    assert not [file.name for file in out.iterdir() if local in file.read_bytes()]


def test_a_beams_score_is_the_sum_of_log_probabilities_and_a_bonus_for_each_word(
    tiny_vlm, tmp_path
):
    rlcap.export(save_model(tiny_vlm(), tmp_path / "model", length_bonus=2), tmp_path / "out")
    pipeline = transformers.pipeline("image-text-to-text", str(tmp_path / "out"), device="cpu")
    inputs = pipeline.preprocess(
        transformers.utils.chat_template_utils.Chat(chat(Image.new("RGB", (9, 9))))
    )
    del inputs["text"]
    best = pipeline.model.generate(
        **inputs, return_dict_in_generate=True, output_scores=True, output_logits=True
    )
    log_probs = pipeline.model.compute_transition_scores(
        best.sequences, best.logits, best.beam_indices, normalize_logits=True
    )
    text = pipeline.tokenizer.decode(best.sequences[0, inputs["input_ids"].shape[1] :])
    words = sum(map(str.isspace, text))
    assert words > 1
    assert best.sequences_scores.item() == pytest.approx(log_probs.sum().item() + 2 * words, 1e-4)


def test_the_card_has_the_licence_and_only_scores_of_the_exports_own_decoding(
    scene_photos, tmp_path
):
    base, out = save_tiny_vlm(tmp_path / "base"), tmp_path / "out"
    model = save_model(pin(BaseModelId(str(base))), tmp_path / "model")
    done = invoke("export", model, "--out", out)
    for text in (done.stdout, (out / "README.md").read_text()):
        assert all(each in text for each in ("CIDEr 0.625", "licence is unknown", "confidence"))
        assert "this model uses in rlcap" not in text

    (base / "README.md").write_text("---\nlicense: other\nlicense_name: research\n---\nA base.")
    (base / "LICENSE").write_text("Terms.")
    saved = SavedModel.open(model)
    both = VALIDATION | {"beam_validation": {f"val/{name}": 0.5 for name in METRICS}}
    replace(saved, decoding=DecodingOptions("rerank"), provenance=both).save(Folder.at(model))
    assert rlcap.export(model, out)["scores"]["CIDEr"] == 0.5
    assert "Reranking" in (out / "README.md").read_text()
    replace(saved, decoding=DecodingOptions("consensus")).save(Folder.at(model))
    assert rlcap.export(model, out)["scores"] is None
    card = (out / "README.md").read_text()
    assert all(each in card for each in ("license_name: research", "not been scored", "Consensus"))
    assert (out / "LICENSE").read_text() == "Terms."

    done = invoke("export", model, "--out", out, "--data", scene_photos, "--json")
    expected = rlcap.evaluate(model, scene_photos, method="beam")
    assert json.loads(done.stdout)["scores"] == {name: expected[name] for name in METRICS}
    assert "on 8 photos" in (out / "README.md").read_text()


def test_only_an_untouched_export_is_replaced_and_a_failure_leaves_it_whole(
    tiny_vlm, tmp_path, monkeypatch
):
    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    base, out = tiny_vlm().name, tmp_path / "out"
    rlcap.export(base, out)
    before = files()
    with pytest.raises(rlcap.UserError, match="not an earlier export"):
        rlcap.export(base, tmp_path)
    monkeypatch.setattr(merging, "_save_processor", lambda *_: 1 / 0)
    for folder in (out, tmp_path / "new"):
        with pytest.raises(ZeroDivisionError):
            rlcap.export(base, folder)
    assert (files(), list(tmp_path.iterdir())) == (before, [out])
    for name in ("notes.txt", "README.md"):
        (out / name).write_text("mine")
        with pytest.raises(rlcap.UserError, match=f"{name} was added or edited"):
            rlcap.export(base, out)


def test_an_lstm_has_no_such_form(tmp_path):
    done = invoke("export", Path(__file__).parents[1] / "stored/v2/model", "--out", tmp_path / "x")
    assert (done.exit_code, "is an LSTM" in done.stderr) == (2, True)
    assert not any(tmp_path.iterdir())
