import gc
import os
import shutil

import numpy as np
import pytest
import ray
import torch

from rlcap import UserError
from rlcap.distributed.weights import pack
from rlcap.training.batches import image_keys
from rlcap.training.rollout_worker import RolloutWorker

PAPER = {
    "generator.attention_heads": 0,
    "discriminator": {"sees_image": False, "max_accuracy": None},
    "reward": {"discriminator": 1, "cider": 0},
    "policy": {"estimator": "monte_carlo", "samples": 1, "completions": 4, "max_lag": 0},
    "policy.likelihood_weight": 0,
    "schedule": {"turn_batches": None, "discriminator_epochs": 2},
}
BATCH = {"images": np.arange(10), "keys": image_keys(0, np.arange(10))}


def finish(algorithm):
    while not algorithm.train()["done"]:
        pass
    return algorithm.checkpoints.history


def sample(algorithm):
    parts = ray.get(algorithm.workers.call_rollout_actors("sample", **BATCH))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def networks(algorithm):
    state = algorithm.get_state()
    learner = state["learner"]
    return learner["generator"], learner["average"], state.get("discriminator", {}).get("model", {})


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_actors_are_processes_and_the_discriminators_new_weights_change_the_reward(algorithm):
    gan = algorithm({**PAPER, "resources.rollout_actors": 2, "precision": "float32"})
    actors = [*gan.workers.rollout_actors, gan.workers.discriminator]
    pids = ray.get([actor.__ray_call__.remote(lambda _: os.getpid()) for actor in actors])
    assert len({os.getpid(), *pids}) == 4
    callbacks = [actor.__ray_call__.remote(lambda _: str(gc.callbacks)) for actor in actors]
    assert all("_promote_while_importing" in each for each in ray.get(callbacks))

    gan.train()
    gan.workers.publish_generator(pack(gan.trainer.generator.parameters(), 0, torch.float32))
    gan.workers.publish_discriminator()
    assert not sample(gan)["rewards"].any()  # an untrained D pays nothing
    assert gan.workers.call_discriminator("export") is None  # and is never saved to rerank

    gan.steps.train_discriminator(range(1))
    before, alone = sample(gan), RolloutWorker(gan.context, torch.device("cpu"))
    alone.discriminator.load_state_dict(gan.workers.call_discriminator("get_state")["model"])
    alone.generator.load_state_dict(gan.trainer.generator.state_dict())
    alone = alone.sample(**BATCH)
    np.testing.assert_array_equal(before["captions"], alone["captions"])
    np.testing.assert_allclose(before["advantages"], alone["advantages"], atol=1e-5)

    gan.steps.train_discriminator(range(1, 120))
    after = sample(gan)
    np.testing.assert_array_equal(after["captions"], before["captions"])
    assert after["rewards"].mean() < before["rewards"].mean() - 0.2


def test_two_learners_make_the_same_updates_as_one(algorithm):
    def outcome(learners):
        settings = {"precision": "float32", "policy.estimator": "ppo", "batch_size": 7}
        gan = algorithm({**settings, "resources.learners": learners})
        gan.steps.pretrain_generator(range(1))
        gradients = [each.grad.clone() for each in gan.trainer.generator.parameters()]
        history = [gan.train() for _ in range(4)]
        losses = [v for record in history for name, v in record.items() if name.endswith("_loss")]
        return gan, gradients, losses

    _, gradients, losses = outcome(1)
    gan, *of_two = outcome(2)
    torch.testing.assert_close(of_two[0], gradients, atol=1e-6, rtol=1e-4)
    assert of_two[1] == pytest.approx(losses, abs=1e-3)

    [remote] = gan.learners.remote
    state = ray.get(remote.apply.remote(lambda learner: learner.trainer.get_state()))
    assert_same(state["generator"], networks(gan)[0])

    def run_out_of_memory(learner):
        learner.trainer.generator.log_probs = lambda *_: torch.empty(2**60, dtype=torch.uint8)

    ray.get(remote.apply.remote(run_out_of_memory))
    with pytest.raises(UserError, match="Out of memory"):
        gan.train()
    assert len(gan.checkpoints.load()["journal"]["history"]) == 4


def test_the_papers_recipe_runs_its_six_steps_in_order(algorithm, monkeypatch):
    gan, calls = algorithm(PAPER), []
    for name in ("pretrain_generator", "train_generator", "generate_negatives"):

        def spy(steps, *rest, name=name, real=getattr(gan.steps, name)):  # noqa: B008
            calls.append((name, len(steps)))
            return real(steps, *rest)

        monkeypatch.setattr(gan.steps, name, spy)
    history = finish(gan)
    adversarial = [("train_generator", 6), ("generate_negatives", 12)]
    assert calls == [*[("pretrain_generator", 6)] * 2, ("generate_negatives", 6), *adversarial * 2]
    assert gan.get_state()["discriminator"]["updates"] == 6 + 2 * 12
    assert ["val/CIDEr" in record for record in history] == [True, True, False, True, True]
    assert [record["generator/lag"] for record in history[3:]] == [0, 0]
    assert all("held_out/real" in record for record in history[2:])
    gan.steps.train_discriminator(range(30, 150))  # after 30 updates, D's accuracy is still luck
    held_out = gan.validator.discriminator_accuracies()
    assert (held_out["held_out/real"] + held_out["held_out/generated"]) / 2 > 0.7


def test_on_shared_cores_no_negatives_are_sampled_while_the_discriminator_trains(
    algorithm, monkeypatch
):
    gan, updates, unfinished = algorithm({"resources.cpus": 1, "resources.gpus": 0}), [], []
    gan.train()
    train, generate = gan.workers.train_discriminator, gan.steps.generate_negatives

    def start_training(*arguments):
        updates.append(train(*arguments))
        return updates[-1]

    def start_generating(steps):
        unfinished.extend(ray.wait(updates, num_returns=len(updates) or 1, timeout=0)[1])
        return generate(steps)

    monkeypatch.setattr(gan.workers, "train_discriminator", start_training)
    monkeypatch.setattr(gan.steps, "generate_negatives", start_generating)
    gan.steps.train_discriminator(range(70))
    assert (len(updates), unfinished) == (3, [])


@pytest.mark.parametrize(
    ("estimator", "lag"),
    [("leave_one_out", 7), ("self_critical", 1), ("ppo", 3), ("monte_carlo_baseline", 0)],
)
def test_the_reward_rises_and_no_weights_are_older_than_allowed(algorithm, estimator, lag):
    policy = {"estimator": estimator, "completions": 2, "max_lag": lag, "learning_rate": 0.005}
    schedule = {"adversarial_epochs": 3, "generator_epochs": 3}
    gan = algorithm({"policy": policy, "reward.discriminator": 0, "schedule": schedule})
    history = finish(gan)[2:]
    assert [record["generator/lag"] for record in history] == [lag] * 3
    assert history[-1]["generator/reward"] > 1.15 * history[0]["generator/reward"]
    assert gan.trainer.updates == 3 * 18 * (2 if estimator == "ppo" else 1)


def test_a_run_resumed_after_any_epoch_ends_as_an_unbroken_one(algorithm, tmp_path):
    gan = algorithm(None, tmp_path / "unbroken")
    states = [gan.get_state() for _ in range(4) if gan.train()]
    shutil.copytree(tmp_path / "unbroken", tmp_path / "broken")
    finish(gan)
    expected = networks(gan)

    gan = algorithm(None, tmp_path / "broken")
    assert len(gan.checkpoints.history) == 4
    for state in [gan.get_state(), *states[:3]]:
        gan.set_state(state)
        finish(gan)
        assert_same(networks(gan), expected)

    gan.set_state(states[0])
    saved = gan.save(str(tmp_path / "by rllib"))
    finish(gan)
    gan.restore(saved)
    assert len(gan.checkpoints.history) == 1
    assert_same(networks(gan)[0], states[0]["learner"]["generator"])

    shorter = algorithm({"schedule.generator_pretrain_epochs": 1})
    shorter.train()
    assert_same(networks(shorter)[1], states[0]["learner"]["average"])
    shorter.trainer.generator.word_bias.data.fill_(torch.nan)
    with pytest.raises(UserError, match="not finite"):
        shorter.steps.pretrain_generator(range(1))


def test_a_run_resumed_within_any_epoch_ends_as_an_unbroken_one(algorithm, monkeypatch, tmp_path):
    monkeypatch.setattr("rlcap.training.schedule._LONG_SEGMENT", 3)  # which splits a turn of four
    settings = {"schedule.generator_pretrain_epochs": 1, "resources.checkpoint_minutes": 0}
    settings |= {"discriminator.max_accuracy": None}
    gan, copies = algorithm(settings, tmp_path / "unbroken"), []
    save = gan.checkpoints.save_within_epoch

    def save_and_copy(state):
        save(state)
        if "position" in state:
            copies.append(shutil.copytree(tmp_path / "unbroken", tmp_path / str(len(copies))))

    def untimed(history):
        return [{k: v for k, v in each.items() if not k.startswith("seconds")} for each in history]

    gan.checkpoints.save_within_epoch = save_and_copy
    history, expected = untimed(finish(gan)), networks(gan)
    assert len(copies) == 4
    for folder in copies:
        gan = algorithm(settings, folder)
        assert gan.get_state()["position"][0] == 3
        assert untimed(finish(gan)) == history
        assert_same(networks(gan), expected)


@pytest.fixture(scope="module")
def filled_cache(algorithm, tmp_path_factory):
    """The stage cache after one trial of a search over the stages' lengths."""
    lengths = {"schedule.generator_pretrain_epochs": [1, 2], "schedule.adversarial_epochs": [1, 2]}
    cache = tmp_path_factory.mktemp("cache")
    finish(algorithm({"cache": str(cache)}, lengths=lengths))
    return cache


@pytest.mark.parametrize(
    ("change", "cached"),
    [
        ({"schedule.generator_pretrain_epochs": 1}, 1),
        ({"schedule.generator_pretrain_epochs": 3}, 2),
        ({"discriminator.embedding": 4}, 2),
        ({"policy.learning_rate": 0.01}, 3),
        ({"schedule.adversarial_epochs": 1}, 4),
        ({"schedule.adversarial_epochs": 3}, 5),
    ],
)
def test_a_trial_from_the_cache_ends_as_one_from_scratch(
    algorithm, filled_cache, tmp_path, change, cached
):
    cache = shutil.copytree(filled_cache, tmp_path / "cache")
    history = finish(gan := algorithm({"cache": str(cache), **change}, tmp_path / "cached"))
    assert sum("cached" in record for record in history) == cached
    shared = networks(gan)

    finish(gan := algorithm(change, tmp_path / "alone"))
    assert_same(shared, networks(gan))
    for file in (tmp_path / "alone").glob("*/*.safetensors"):
        twin = tmp_path / "cached" / file.relative_to(tmp_path / "alone")
        assert file.read_bytes() == twin.read_bytes()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", [{}, PAPER])
def test_every_actor_uses_the_gpu_by_default(algorithm, recipe):
    gan = algorithm({**recipe, "resources.gpus": None})
    history = finish(gan)
    devices = [
        gan.trainer.generator.word_bias.device,
        ray.get(
            gan.workers.discriminator.__ray_call__.remote(
                lambda a: a.trainer.model.wording.bias.device
            )
        ),
        ray.get(
            gan.workers.rollout_actors[0].__ray_call__.remote(lambda r: r.worker.generator.device)
        ),
    ]
    assert [device.type for device in devices] == ["cuda"] * 3
    assert history[1]["generator/likelihood_loss"] < history[0]["generator/likelihood_loss"]
