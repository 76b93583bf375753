import numpy as np
import pytest
import torch

from rlcap.models.tokens import token_mask
from rlcap.training.context import RunContext
from rlcap.training.generator_worker import GeneratorWorker
from rlcap.training.rollout_worker import RolloutWorker

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("estimator", "changes"), [("self_critical", False), ("monte_carlo", True)]
)
def test_an_offset_in_all_advantages_does_not_change_a_self_critical_update(
    tiny, estimator, changes
):
    policy = {"estimator": estimator, "completions": 1}
    context = RunContext(tiny({"policy": policy, "precision": "float32"}))
    request = context.data.batches("policy").rollout_request([0])
    rollouts = RolloutWorker(context, CPU).sample(**request)
    mask = token_mask(torch.tensor(rollouts["captions"])).numpy()

    def gradient(offset):
        generator = context.networks.new_generator(CPU)
        advantages = rollouts["advantages"] + np.float32(offset) * mask
        GeneratorWorker(context, generator).update(0, rollouts | {"advantages": advantages})
        return generator.word_bias.grad

    assert torch.allclose(gradient(0), gradient(3), atol=1e-6) != changes
