import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from PIL import Image

from rlcap import UserError
from rlcap.data.scenes import scenes
from rlcap.models.encoder import load_encoder
from rlcap.models.encoder_names import BaseModelId, encoder_name, same_encoder
from rlcap.models.vlm import loading
from rlcap.models.vlm.files import base_folder, pin
from rlcap.models.vlm.inputs import load_inputs
from tests.tiny_vlms import save_tiny_vlm

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("family", "options", "tolerance"),
    # SmolVLM's own processor enlarges the photo before it reduces it.
    [("idefics3", {"do_image_splitting": False}, 0.01), ("llava", {}, 1e-6)],
)
def test_a_photo_gets_the_pixels_of_the_models_own_processor(tiny_vlm, family, options, tolerance):
    base, photo = tiny_vlm(family), scenes()["val"][0].draw().resize((300, 200))
    processor = transformers.AutoProcessor.from_pretrained(base.name).image_processor
    expected = processor(images=[photo], return_tensors="pt", **options)["pixel_values"]
    found = load_inputs(base).pixel_values(photo)
    assert found.shape == expected.shape
    assert (found - expected).abs().mean() < tolerance


@pytest.mark.parametrize("family", ["idefics3", "llava", "qwen3_vl"])
def test_photos_of_any_shape_give_as_many_tokens(tiny_vlm, family):
    encoder = load_encoder(str(tiny_vlm(family)), CPU)
    photos = [Image.new("RGB", size, "red") for size in ((3, 2), (5000, 1), (200, 900))]
    vectors, grids = encoder(torch.from_numpy(np.stack([*map(encoder.load, photos)])))
    assert (len(grids), grids.dtype) == (3, torch.float16)
    torch.testing.assert_close(vectors.float(), grids.float().mean(dim=1), atol=0.02, rtol=0.01)


def test_names_folders_and_hub_ids_are_told_apart(tiny_vlm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights").mkdir()
    smolvlm = "vlm:HuggingFaceTB/SmolVLM-256M-Instruct"
    assert encoder_name("smolvlm") == encoder_name(smolvlm[4:]) == encoder_name(smolvlm) == smolvlm
    assert encoder_name("weights/typo") == f"local-dir:{tmp_path}/weights/typo"
    assert encoder_name(tiny_vlm().name) == f"vlm:{tiny_vlm().name}"
    assert BaseModelId.parse(str(tiny_vlm())) == tiny_vlm()


def test_other_files_under_the_same_name_are_refused_and_a_moved_copy_is_not(tiny_vlm, tmp_path):
    first = pin(BaseModelId(str(shutil.copytree(tiny_vlm().name, tmp_path / "base"))))
    assert same_encoder(str(first), str(tiny_vlm()))
    save_tiny_vlm(tmp_path / "base", seed=1)
    assert not same_encoder(str(first), str(pin(BaseModelId(first.name))))
    with pytest.raises(UserError, match="checksum differs"):
        base_folder(first)


def test_a_model_that_needs_its_own_code_is_refused_without_running_it(tiny_vlm, tmp_path):
    folder = shutil.copytree(tiny_vlm().name, tmp_path / "base")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = '{"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}'
    (folder / "config.json").write_text(config)
    with pytest.raises(UserError, match="need no code of their own"):
        load_encoder(str(folder), CPU)
    assert not (tmp_path / "ran").exists()


def test_no_layer_is_replaced_by_a_kernel_from_the_hub(tiny_vlm, monkeypatch):
    kernelized = []
    monkeypatch.setattr(
        "transformers.modeling_utils.kernelize", lambda model, **_: kernelized.append(model)
    )
    loading.load_model(tiny_vlm(), torch.float32)
    assert not kernelized
    transformers.AutoModelForImageTextToText.from_pretrained(tiny_vlm().name, use_kernels=True)
    assert kernelized


def test_a_model_that_cannot_be_fetched_gets_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"SmolVLM.* is not cached.*HF_HUB_OFFLINE"):
        load_encoder("smolvlm", CPU)


def test_a_converted_base_is_mapped_from_one_file(tiny_vlm, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(loading, "_MIN_SHARED_BYTES", 0)
    shared, private = (loading.load_model(tiny_vlm(), torch.bfloat16, s) for s in (True, False))
    torch.testing.assert_close(shared.state_dict(), private.state_dict(), atol=0, rtol=0)
    address = shared.lm_head.weight.data_ptr()
    with open("/proc/self/maps") as lines:  # noqa: PTH123
        ranges = [line.split()[0].split("-") for line in lines if str(tmp_path) in line]
    assert any(int(start, 16) <= address < int(end, 16) for start, end in ranges)
