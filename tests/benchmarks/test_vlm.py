"""The benchmarks against TRL and transformers run, and their peers do the work."""

import pytest
import torch

from benchmarks import vlm
from benchmarks.bench import Size
from benchmarks.vlm_bench import VLMBench

SMALL = Size(scale=0.25)


@pytest.mark.slow(15)
def test_the_peers_train_the_same_adapters_on_the_same_pixels(tiny_vlm, monkeypatch):
    bench, peers = VLMBench(None, tiny_vlm().name), []
    build = bench.peer
    monkeypatch.setattr(bench, "peer", lambda size: peers.append(build(size)) or peers[-1])
    first = build(SMALL).model.state_dict()
    for benchmark in (vlm.vlm_finetune, vlm.vlm_policy):
        assert benchmark(bench, SMALL)["batch"] == 2
        last = peers[-1].model.state_dict()
        changed = {name for name in first if not torch.equal(first[name], last[name])}
        assert changed == {name for name in first if "lora_" in name}
    assert vlm.vlm_encode(bench, SMALL)["cosine"] > 0.999
