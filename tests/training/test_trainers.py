import pytest
import torch

from rlcap.rl.corpus import HumanCaptions
from rlcap.rl.losses import Samples, make_train_batch
from rlcap.training.discriminator_trainer import DiscriminatorTrainer
from rlcap.training.generator_trainer import GeneratorTrainer
from tests.small import padded, random_features, small_discriminator, small_generator


def train_discriminator(images, max_accuracy):
    model, vectors = small_discriminator(), random_features(images).vectors
    model.dropout.p = model.image_match.dropout.p = 0
    human = HumanCaptions(padded([2, 3], [4], [3, 4])[:images, None], torch.ones(images, 1).bool())
    batch = vectors, human, padded([2, 2], [4, 4], [3])[:images]
    trainer = DiscriminatorTrainer(model, torch.float32, 0.02, 0, max_accuracy)
    return trainer, batch, [trainer.update(*batch) for _ in range(150)]


@pytest.mark.parametrize("images", [1, 3])
def test_a_discriminator_learns_to_reject_generated_and_mismatched_captions(images):
    trainer, batch, _ = train_discriminator(images, None)
    assert trainer.accuracies(*batch) == {"real": 1, "generated": 1, "mismatched": images > 1}
    assert trainer.updates == 150


def test_the_discriminator_skips_batches_while_its_accuracy_is_too_high():
    trainer, (vectors, human, _), metrics = train_discriminator(3, 0.8)
    assert [bool(f["skipped"]) for f in metrics] == [f["accuracy"] > 0.8 for f in metrics]
    assert 0 < trainer.updates < 100
    assert len({f["loss"] for f in metrics[trainer.updates :]}) == 1
    assert not trainer.update(vectors, human, human.captions[:, 0])["skipped"]


def test_repeated_updates_on_stale_samples_stop_moving_them():
    features, captions = random_features(1), padded([2, 3])[None]
    generator = small_generator(word_match=False)
    before = generator.log_probs(features, captions).policy.detach()
    advantages = torch.tensor([[[1.0, 0, 0, 0]]])
    batch = make_train_batch(None, Samples(captions, before, advantages))
    trainer = GeneratorTrainer(generator, torch.float32, 1, 1e-4, 0)
    for _ in range(60):
        trainer.update(features, batch)
    gain = (generator.log_probs(features, captions).policy - before)[0, 0, 0].item()
    assert 0.18 < gain < 0.4  # Adam's momentum carries it past log(1.2)
    assert 0.6 < trainer.take_clipped_share() < 1
    assert trainer.take_clipped_share() == 0
