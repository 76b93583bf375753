import os
import shutil

import numpy as np
import pytest
import ray
import torch

from rlcap import UserError
from rlcap.training.runner import image_keys

PAPER = {
    "generator.attention_heads": 0,
    "discriminator.sees_image": False,
    "reward": {"discriminator": 1, "cider": 0},
    "policy": {"estimator": "monte_carlo", "samples": 1, "completions": 4, "likelihood_weight": 0},
    "schedule.turn_batches": None,
}
IMAGES = np.arange(10)


def finish(algorithm):
    while not algorithm.train()["done"]:
        pass
    return algorithm.journal.history


def sample(algorithm, published):
    parts = algorithm._on_runners("sample", published, IMAGES, keys=image_keys(0, IMAGES))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def networks(algorithm):
    state = algorithm.get_state()
    return (
        state["learner"]["generator"],
        state["learner"]["average"],
        state["discriminator"]["model"],
    )


def test_actors_are_processes_and_the_discriminators_new_weights_change_the_reward(algorithm):
    with algorithm({**PAPER, "resources.rollout_actors": 2, "precision": "float32"}) as gan:
        pids = gan.env_runner_group.foreach_env_runner(
            lambda _: os.getpid(), local_env_runner=False
        )
        pids.append(ray.get(gan.discriminator.__ray_call__.remote(lambda _: os.getpid())))
        assert len({os.getpid(), *pids}) == 4

        gan.train()
        before = sample(gan, gan.published())
        alone = gan.env_runner.sample(IMAGES, image_keys(0, IMAGES), gan.published())
        np.testing.assert_array_equal(before["captions"], alone["captions"])
        np.testing.assert_allclose(before["advantages"], alone["advantages"], atol=1e-5)

        gan.train_discriminator(range(40))
        after = sample(gan, gan.published())
        np.testing.assert_array_equal(after["captions"], before["captions"])
        assert after["rewards"].mean() < before["rewards"].mean() - 0.2


def test_the_papers_recipe_runs_its_six_steps_in_order(algorithm, monkeypatch):
    with algorithm({**PAPER, "schedule.discriminator_epochs": 2}) as gan:
        calls = []
        for name in ("pretrain_generator", "train_generator", "generate_negatives"):

            def spy(steps, name=name, real=getattr(gan, name)):  # noqa: B008
                calls.append((name, len(steps)))
                return real(steps)

            monkeypatch.setattr(gan, name, spy)
        history = finish(gan)
        adversarial = [("train_generator", 6), ("generate_negatives", 12)]
        assert calls == [
            *[("pretrain_generator", 6)] * 2,
            ("generate_negatives", 6),
            *adversarial * 2,
        ]
        assert gan.get_state()["discriminator"]["updates"] == 6 + 2 * 12
        assert ["val/CIDEr" in record for record in history] == [True, True, False, True, True]
        assert [record["generator/lag"] for record in history[3:]] == [0, 0]


def test_actors_never_sample_from_older_weights_than_allowed_and_the_reward_rises(algorithm):
    settings = {
        "policy": {"max_lag": 2, "learning_rate": 0.005},
        "reward.discriminator": 0,
        "schedule": {"adversarial_epochs": 3, "generator_epochs": 4},
    }
    with algorithm(settings) as gan:
        history = finish(gan)[2:]
    assert [record["generator/lag"] for record in history] == [2, 2, 2]
    assert history[-1]["generator/reward"] > 1.3 * history[0]["generator/reward"]


def test_a_run_resumed_after_any_epoch_ends_as_an_unbroken_one(algorithm, tmp_path):
    settings = {"policy.max_lag": 1}
    with algorithm(settings, tmp_path / "unbroken") as gan:
        states = [gan.get_state() for _ in range(4) if gan.train()]
        shutil.copytree(tmp_path / "unbroken", tmp_path / "broken")
        finish(gan)
        expected = networks(gan)
    with algorithm(settings, tmp_path / "broken") as gan:
        assert len(gan.journal.history) == 4
        for state in [gan.get_state(), *states[:3]]:
            gan.set_state(state)
            finish(gan)
            torch.testing.assert_close(networks(gan), expected, atol=0, rtol=0)

        gan.set_state(states[0])
        saved = gan.save(str(tmp_path / "by rllib"))
        finish(gan)
        gan.restore(saved)
        assert len(gan.journal.history) == 1
        torch.testing.assert_close(networks(gan)[0], states[0]["learner"]["generator"])

    with algorithm({"schedule.generator_pretrain_epochs": 1}) as shorter:
        shorter.train()
        torch.testing.assert_close(
            networks(shorter)[1], states[0]["learner"]["average"], atol=0, rtol=0
        )
        shorter._on_learner(lambda learner: learner.generator.word_bias.data.fill_(torch.nan))
        with pytest.raises(UserError, match="not finite"):
            shorter.pretrain_generator(range(1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", [{}, PAPER])
def test_every_actor_takes_the_gpu_with_no_setting(algorithm, recipe):
    with algorithm({**recipe, "resources.gpus": None}) as gan:
        devices = [
            gan._on_learner(lambda learner: learner.device),
            ray.get(gan.discriminator.__ray_call__.remote(lambda actor: actor.device)),
            *gan.env_runner_group.foreach_env_runner(lambda r: r.device, local_env_runner=False),
        ]
        assert [device.type for device in devices] == ["cuda"] * 3
        history = finish(gan)
    assert history[1]["generator/likelihood_loss"] < history[0]["generator/likelihood_loss"]
