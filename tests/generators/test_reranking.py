import math
import zlib

import numpy as np
import pytest
import torch

from rlcap.data.vocabulary import END
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.generators.reranking import MATCH_WEIGHT
from tests.small import LENGTH, VOCABULARY, every_caption, random_features, small_generator

IMAGES = 12
EMBEDDINGS = np.random.default_rng(0).normal(size=(IMAGES, 4)).astype(np.float16)


def encode(texts):
    """Embeddings so small that the match and the log-probability both count."""
    rows = [np.random.default_rng(zlib.crc32(text.encode())).normal(size=4) for text in texts]
    return torch.tensor(np.array(rows)).float() / MATCH_WEIGHT


def ending_generator():
    generator = small_generator()
    generator.word_bias.data[END] += 4
    return generator


def decoder(generator, method="rerank", **options):
    return Decoder(generator, None, VOCABULARY, DecodingOptions(method, **options), encode)


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("bonus", [0, 0.5])
def test_the_beams_captions_are_ordered_by_log_probability_plus_match(bonus, monkeypatch):
    generator, features = ending_generator(), random_features(IMAGES)
    monkeypatch.setattr(generator, "rows_at_once", lambda: 15)
    beams = decoder(generator, "beam", count=3, length_bonus=bonus).caption(features)
    expected = []
    for image, texts in enumerate(beams):
        probs, unit = every_caption(generator, features, image), torch.tensor(EMBEDDINGS[image])
        matches = encode(texts) @ (unit.float() / unit.float().norm())
        log_probs = [math.log(probs[(*row, END)[:LENGTH]]) for row in VOCABULARY.encode(texts)]
        scores = torch.tensor(log_probs) + MATCH_WEIGHT * matches
        expected.append([texts[index] for index in scores.argsort(descending=True)])
    assert expected != beams
    for count in (1, 3):
        found = decoder(generator, count=count, length_bonus=bonus).caption(features, 0, EMBEDDINGS)
        assert found == [own[:count] for own in expected]


def test_under_house_rules_each_image_is_still_reranked_by_its_own_embedding():
    banning, features = decoder(ending_generator(), ban="dog"), random_features(IMAGES)
    found = banning.caption(features, 0, EMBEDDINGS)
    assert found != decoder(ending_generator()).caption(features, 0, EMBEDDINGS)
    assert all("dog" not in caption.split() for (caption,) in found)
    alone = [
        banning.caption(features.take(torch.tensor([i])), 0, EMBEDDINGS[[i]])[0]
        for i in range(IMAGES)
    ]
    assert found == alone


def test_a_caption_is_returned_when_no_beam_finishes():
    generator, features = small_generator(), random_features(IMAGES)
    generator.word_bias.data[END] = -1000
    found = decoder(generator).caption(features, 0, EMBEDDINGS)
    assert found == decoder(generator, "beam").caption(features)
