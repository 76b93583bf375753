"""What a GPU runs. On torch's meta device, any step that needs a tensor's values raises."""

import itertools

import pytest
import torch

from rlcap.generators.beam_search import beam_search
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.models.features import Features
from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.losses import Samples, make_train_batch
from rlcap.rl.rewards import discriminator_reward, weighted_sum
from rlcap.rl.rollouts import RolloutSampler
from rlcap.runtime.cuda_graphs import CudaGraphed
from rlcap.runtime.rng import fold_in
from rlcap.training.discriminator_trainer import DiscriminatorTrainer
from rlcap.training.generator_trainer import GeneratorTrainer
from tests.small import (
    LENGTH,
    VOCABULARY,
    WORDS,
    random_features,
    small_discriminator,
    small_generator,
)

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on(device, features):
    return Features(*(part.to(device) for part in features))


def test_no_decoding_or_training_step_reads_a_tensor_on_the_host():
    generator, features = small_generator(layers=2).to("meta"), on("meta", random_features(3))
    keys = torch.arange(3, device="meta")
    captions = RolloutSampler(generator).roll_out(features, None, keys, samples=5).captions
    assert captions.shape == (3, 5, LENGTH)

    best, _ = beam_search(
        generator, generator.prefill(features), 3, lambda scores, _: scores, keep=2
    )
    assert best.shape == (3, 2, LENGTH)

    discriminator = small_discriminator().to("meta").train()
    loss = sum(generator.train().log_probs(features, captions)).sum()
    (loss + discriminator(captions.flatten(0, 1), features.vectors).sum()).backward()
    assert all(w.grad is not None for w in (*generator.parameters(), *discriminator.parameters()))


@needs_a_gpu
def test_a_graph_that_has_become_garbage_does_not_break_a_recording():
    ones, held = torch.ones(3, device="cuda"), [CudaGraphed(torch.neg)]
    held[0].cycle = held[0]
    assert [held[0](ones).sum().item() for _ in range(3)] == [-3] * 3

    def double(x):
        if torch.cuda.is_current_stream_capturing():
            held.clear()
            held.extend([] for _ in range(1_000_000))  # enough to start a full collection
        return 2 * x

    graphed = CudaGraphed(double)
    assert [graphed(n * ones).sum().item() for n in range(3)] == [0, 6, 12]


@needs_a_gpu
def test_sampling_as_a_cuda_graph_uses_new_inputs_and_weights():
    on_cpu, on_gpu = RolloutSampler(small_generator()), RolloutSampler(small_generator().cuda())
    for seed in range(3):
        features, keys = random_features(50, seed), fold_in(seed, torch.arange(50))
        for sampler in (on_cpu, on_gpu):
            sampler.generator.load_state_dict(small_generator(seed).state_dict())
        expected = on_cpu.roll_out(features, None, keys, 5).captions
        found = on_gpu.roll_out(on("cuda", features), None, keys.cuda(), 5).captions.cpu()
        assert (found == expected).all(dim=2).float().mean() > 0.98


@needs_a_gpu
def test_generator_updates_as_a_cuda_graph_match_the_cpu(monkeypatch):
    monkeypatch.setattr(
        "rlcap.runtime.devices._DYNAMIC_SHAPE_DEVICES", set()
    )  # dropout follows the layout
    trainers = {
        device: GeneratorTrainer(small_generator().train().to(device), torch.float32, 1, 1e-3, 0)
        for device in ("cpu", "cuda")
    }
    for seed, dropout in itertools.product(range(4), (False, True)):
        keys = fold_in(seed, torch.arange(3)) if dropout else None
        captions = torch.randint(WORDS, (3, 2 + seed % 2, LENGTH))
        human = HumanCaptions(captions, torch.ones(captions.shape[:2]).bool())
        batch = make_train_batch(
            human, Samples(captions, -1 - torch.rand(captions.shape), torch.rand(captions.shape))
        )
        losses = [
            trainer.update(on(device, random_features(3, seed)), batch, keys).item()
            for device, trainer in trainers.items()
        ]
        assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@needs_a_gpu
@pytest.mark.parametrize(
    "decoding",
    [
        DecodingOptions(count=2),
        DecodingOptions("consensus"),
        DecodingOptions("sample", top_p=0.9, top_k=3),
    ],
)
def test_decoding_as_a_cuda_graph_matches_the_cpu(decoding):
    on_cpu, on_gpu = (
        Decoder(
            small_generator(layers=2).to(each), small_discriminator().to(each), VOCABULARY, decoding
        )
        for each in ("cpu", "cuda")
    )
    for seed in range(3):
        features = random_features(50, seed)
        pairs = zip(on_cpu.caption(features), on_gpu.caption(on("cuda", features)), strict=True)
        assert sum(expected == found for expected, found in pairs) >= 48


@needs_a_gpu
def test_prefix_values_on_a_gpu_match_the_cpu():
    def values(device):
        features, keys = (
            on(device, random_features(20)),
            fold_in(0, torch.arange(20, device=device)),
        )
        reward = discriminator_reward(small_discriminator().to(device), features.vectors)
        sampler = RolloutSampler(small_generator().to(device))
        return sampler.roll_out(features, weighted_sum([(1, reward)]), keys, 2).prefix_values(50)

    expected = values("cpu")
    assert expected.std() > 0.02
    torch.testing.assert_close(values("cuda").cpu(), expected, atol=0.01, rtol=0)


@needs_a_gpu
def test_discriminator_updates_as_a_cuda_graph_match_the_cpu():
    trainers = []
    for device in ("cpu", "cuda"):
        (model := small_discriminator().to(device)).dropout.p = model.image_match.dropout.p = 0
        trainers.append(DiscriminatorTrainer(model, torch.float32, 0.01, 0, None))
    for seed in range(6):
        captions = torch.randint(WORDS, (4, 3 + seed % 2, LENGTH))
        human = HumanCaptions(captions[:, 1:], torch.ones_like(captions[:, 1:, 0]).bool())
        batch = random_features(4, seed).vectors, human, captions[:, 0]
        expected, found = (trainer.update(*batch)["loss"] for trainer in trainers)
        assert found == pytest.approx(expected, rel=1e-3)
