import shutil

import pytest
import timm
import torch
from huggingface_hub import constants, hf_hub_download

from rlcap.models import timm_encoder as encoder_module
from rlcap.models.encoder_names import encoder_name
from rlcap.models.timm_encoder import TimmEncoder
from rlcap.runtime.errors import UserError

NAME = "resnet18.a1_in1k"
CPU = torch.device("cpu")


def pixels(size):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (2, size, size, 3), dtype=torch.uint8, generator=generator)


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(encoder_module, "compute_dtype", lambda *_: torch.float32)


def test_the_vector_is_timms_own_feature_of_the_picture():
    network = timm.create_model(NAME, pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = network(((pixels(224) / 255 - mean) / std).permute(0, 3, 1, 2))
    vectors, grids = TimmEncoder(NAME, CPU)(pixels(224))
    torch.testing.assert_close(vectors.float(), expected, atol=1e-2, rtol=1e-2)
    assert (grids.shape, grids.dtype) == ((2, 36, 512), torch.float16)


@pytest.mark.parametrize(
    ("name", "width", "channels"),
    [("dinov2", 768, 384), ("coat_lite_tiny", 640, 320), ("mambaout_femto", 1152, 288)],
)
def test_tokens_and_channels_last_maps_become_grids(monkeypatch, name, width, channels):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create(name, num_classes=0))
    encoder = TimmEncoder(name, CPU)
    vectors, grids = encoder(pixels(encoder.size))
    assert (encoder.size, vectors.shape, grids.shape) == (224, (2, width), (2, 36, channels))


def test_weights_from_a_folder_and_from_the_cache_offline_are_the_same(tmp_path, monkeypatch):
    folder = tmp_path / "not dinov2"
    folder.mkdir()
    for file in ("config.json", "model.safetensors"):
        shutil.copyfile(hf_hub_download(f"timm/{NAME}", file), folder / file)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    local, cached = TimmEncoder(str(folder), CPU), TimmEncoder(NAME, CPU)
    torch.testing.assert_close(local(pixels(224)), cached(pixels(224)), atol=0, rtol=0)
    (folder / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(UserError, match="cannot be loaded"):
        TimmEncoder(str(folder), CPU)


def test_weights_that_cannot_be_fetched_get_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=f"{NAME} are not cached.*HF_HUB_OFFLINE"):
        TimmEncoder(NAME, CPU)


def test_an_unknown_name_gets_suggestions():
    with pytest.raises(UserError, match=f"named 'resnet18.a1_in1'. Choose {NAME}"):
        TimmEncoder("resnet18.a1_in1", CPU)


def test_spellings_of_one_encoder_have_one_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spellings = ["vgg16", "timm/vgg16.tv_in1k", "hf-hub:timm/vgg16.tv_in1k"]
    assert set(map(encoder_name, spellings)) == {"vgg16.tv_in1k"}
    local = f"local-dir:{tmp_path}/weights"
    assert set(map(encoder_name, ["./weights", "local-dir:weights", local])) == {local}
