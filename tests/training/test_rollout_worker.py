"""The rewards that a rollout worker pays, against plain ways to compute them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from rlcap.data.vocabulary import END
from rlcap.metrics.cider import CiderReward
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.siglip import SiglipTextEncoder
from rlcap.models.tokens import token_mask
from rlcap.training.batches import image_keys
from rlcap.training.context import RunContext
from rlcap.training.rollout_worker import RolloutWorker

CPU, IMAGES = torch.device("cpu"), np.array([3, 66, 5, 64])  # two of them are uncaptioned
KEYS = image_keys(0, IMAGES)


@pytest.fixture
def worker(tiny, run, grounded_scene_data):
    def build(**settings):
        common = {"data.path": str(grounded_scene_data), "start_from": str(run / "pretrained")}
        context = RunContext(tiny(common | {"precision": "float32"} | settings))
        return RolloutWorker(context, CPU), context

    return build


def texts_of(context, sampled):
    return context.networks.tokenizer.decode(
        sampled["captions"].reshape(len(IMAGES) * 5, -1).tolist()
    )


@pytest.mark.parametrize("centering", [0, 0.5])
def test_the_match_is_the_cosine_with_the_photos_own_embedding(worker, centering):
    weights = {"discriminator": 0.5, "match": 2, "cider": 0}
    rollouts, context = worker(reward=weights | {"match_centering": centering})
    rollouts.discriminator_is_trained, rollouts.match_scale = False, 7
    sampled, dataset = rollouts.sample(IMAGES, KEYS), context.dataset
    texts = SiglipTextEncoder(BaseModelId.parse(dataset.image_text_model), CPU, "float32")(
        texts_of(context, sampled)
    )
    units = F.normalize(torch.tensor(dataset.embeddings).float())
    photos = units[IMAGES.repeat(5)] - centering * units[dataset.rows("train")].mean(dim=0)
    expected = 0.5 * 2 * 7 * (texts * F.normalize(photos)).sum(dim=1)
    np.testing.assert_allclose(sampled["rewards"].flatten(), expected, atol=1e-4)


def test_an_uncaptioned_photo_is_paid_against_the_reference_models_samples(worker, monkeypatch):
    seen = {}

    def remember(texts, photos):
        seen.update((photo.id, photo.references) for photo in photos)
        return [0] * len(texts)

    monkeypatch.setattr("rlcap.training.user_reward.find_function", lambda name: remember)
    rollouts, context = worker(reward={"discriminator": 0, "cider": 1, "function": "mine:f"})
    before, references = rollouts.sample(IMAGES, KEYS), dict(seen)
    ids = context.dataset.column("id", IMAGES)
    assert [len(references[each]) for each in ids[1::2]] == [8, 8]
    assert before["rewards"][1::2].min() > 0
    for image in range(4):  # the rest of the batch changes nothing
        alone = rollouts.sample(IMAGES[[image]], KEYS[[image]])
        np.testing.assert_allclose(alone["rewards"][0], before["rewards"][image], atol=1e-5)

    rollouts.generator.word_bias.data[END] += 15  # G collapses into short captions
    after = rollouts.sample(IMAGES, KEYS)
    assert seen == references
    assert after["rewards"][1::2].mean() < before["rewards"][1::2].mean() / 2


def test_further_references_are_scored_with_the_training_sets_frequencies():
    captions = [[1, 2, 3], [2, 3], [4, 2, 2, 5], [5, 1], [3, 3, 4]]
    offsets = np.cumsum([0, *map(len, captions)])
    cider = CiderReward(np.concatenate(captions), offsets, np.array([0, 2, 4, 5]))
    candidates = np.array([[1, 2, 3, 0, 0], [4, 2, 9, 0, 0], [5, 1, 5, 1, 2]])
    same_as_second = np.array([[4, 2, 2, 5, 0], [5, 1, 0, 0, 0]])
    further, first = cider.for_references([np.array([[9, 4, 2, 0, 0]] * 2), same_as_second])
    expected = cider(np.full(3, 1), candidates)
    assert expected[1:].all()
    np.testing.assert_allclose(further(np.full(3, first + 1), candidates), expected)


def test_a_caption_that_breaks_a_house_rule_is_penalised(worker):
    settings = {"reward.discriminator": 0}
    free = worker(**settings)[0].sample(IMAGES, KEYS)
    rollouts, context = worker(**settings, decoding={"ban": ["small"], "max_characters": 60})
    texts = texts_of(context, free)
    breaks = np.array(["small" in text.lower() or len(text) > 60 for text in texts]).reshape(4, 5)
    assert 0 < breaks.mean() < 1
    expected = np.where(breaks, -1, free["rewards"])
    np.testing.assert_allclose(rollouts.sample(IMAGES, KEYS)["rewards"], expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_kl_is_from_the_reference_model_and_its_penalty_pulls_back(worker, precision):
    policy = {"kl_weight": 1, "temperature": 0.7, "samples": 50}
    rollouts, _ = worker(policy=policy, precision=precision, reward={"cider": 0})
    rollouts.discriminator_is_trained = False
    assert np.abs(rollouts.sample(IMAGES, KEYS)["kl"]).max() < 0.02
    rollouts.generator.word_bias.data[END] += 12
    sampled = rollouts.sample(IMAGES, KEYS)
    tokens = token_mask(torch.tensor(sampled["captions"])).sum(dim=(1, 2)).numpy()
    assert sampled["kl"].min() > 0.05
    first_advantages = sampled["advantages"][..., 0].sum(axis=1)  # which answer for every token
    np.testing.assert_allclose(first_advantages, -sampled["kl"] * tokens, rtol=1e-4)


def test_policy_batches_visit_every_uncaptioned_photo_and_other_batches_none(worker):
    data = worker()[1].data
    visited = np.concatenate([data.batches("policy")[step] for step in range(6)])
    assert sorted(visited) == [*range(48), *data.dataset.uncaptioned_rows]
    for stage in ("likelihood", "discriminator"):
        assert max(data.batches(stage)[step].max() for step in range(6)) == 47
