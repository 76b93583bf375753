"""The fused layers against transformers' own. In float32, any CPU can run both."""

import copy

import pytest
import torch
import transformers

from rlcap.models import towers

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
SIZES |= {"num_hidden_layers": 2, "initializer_range": 0.3}
PICTURE = {"image_size": 32, "patch_size": 8}


def with_fused_copy(config, monkeypatch):
    monkeypatch.setattr(towers, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(towers, "_SCORES_AT_ONCE", 5 * 16**2)  # several turns, and a shorter last
    torch.manual_seed(0)
    plain = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for each in plain.parameters():
        each += 0.1 * torch.randn_like(each)  # biases start at zero
    towers.fuse_layers(fused := copy.deepcopy(plain))
    return plain, fused, sum(isinstance(each, towers.FusedLayer) for each in fused.modules())


@pytest.mark.parametrize("family", ["Siglip", "Idefics3", "SmolVLM"])
def test_a_fused_vision_tower_gives_the_same_result(family, monkeypatch):
    config = getattr(transformers, f"{family}VisionConfig")(**SIZES, **PICTURE)
    plain, fused, count = with_fused_copy(config, monkeypatch)
    pixels = torch.randn(3, 3, 32, 32)
    assert count == 2
    torch.testing.assert_close(fused(pixels)[0], plain(pixels)[0], atol=1e-4, rtol=0)


def test_a_fused_tower_follows_a_mask(monkeypatch):
    config = transformers.Idefics3VisionConfig(**SIZES, **PICTURE)
    plain, fused, _ = with_fused_copy(config, monkeypatch)
    inputs = torch.randn(2, 3, 32, 32), (torch.arange(4) < 3).repeat(2, 4, 1)
    torch.testing.assert_close(fused(*inputs)[0], plain(*inputs)[0], atol=1e-4, rtol=0)


def test_a_layer_with_another_activation_is_left_alone(monkeypatch):
    config = transformers.SiglipVisionConfig(**SIZES, **PICTURE, hidden_act="relu")
    assert with_fused_copy(config, monkeypatch)[2] == 0
