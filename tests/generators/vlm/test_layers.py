"""The stand-in layers against transformers' and peft's, with their gradients."""

import copy

import peft
import pytest
import torch
from transformers.models.llama import modeling_llama as llama

from rlcap.generators.vlm.layers import replace_layers


def block(activation="silu"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    layers = torch.nn.ModuleDict(
        {
            "norm": llama.LlamaRMSNorm(16),
            "mlp": llama.LlamaMLP(llama.LlamaConfig(**sizes, mlp_bias=True, hidden_act=activation)),
            "o_proj": torch.nn.Linear(16, 8),
        }
    )
    config = peft.LoraConfig(r=2, lora_alpha=6, target_modules=".*_proj")
    for weights in peft.inject_adapter_in_model(config, layers).parameters():
        weights.data.normal_(std=0.4)
    return layers


@pytest.mark.parametrize("activation", ["silu", "gelu"])
@pytest.mark.parametrize("rows", [3, 200])
def test_they_give_the_same_outputs_and_gradients(rows, activation):
    theirs = block(activation)
    ours, x, dy = copy.deepcopy(theirs), torch.randn(1, rows, 16), torch.randn(1, rows, 8)
    trained = [
        [each for each in side.parameters() if each.requires_grad] for side in (ours, theirs)
    ]
    replace_layers(ours)
    assert type(ours.mlp).__name__ == ("GatedMLP" if activation == "silu" else "LlamaMLP")
    results = []
    for side, adapters in zip((ours, theirs), trained, strict=True):
        run = torch.nn.Sequential(*side.values())
        with torch.no_grad():
            frozen = run(x)
        y = run(x.requires_grad_())
        results.append((frozen, y, torch.autograd.grad(y, [x, *adapters], dy)))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
