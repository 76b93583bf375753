import numpy as np
import torch

from rlcap.data.vocabulary import UNKNOWN
from rlcap.rl.corpus import Corpus
from rlcap_envs import CaptionEpisodes
from tests.small import LENGTH, WORDS, unpadded

IMAGES = [[[2, 3], [4, 9, 2], [3, 3, 3]], [[7]], [[2, 3, 4, 2], [4, 4, 4, 4, 4, 2]]]


def make_corpus():
    captions = [caption for image in IMAGES for caption in image]
    offsets = (np.cumsum([0, *map(len, groups)]) for groups in (captions, IMAGES))
    return Corpus(np.concatenate(captions), *offsets, WORDS, LENGTH)


def test_human_captions_are_encoded_as_the_environment_encodes_generated_ones():
    rows, present = make_corpus().all_captions(torch.tensor([2, 0]))
    assert present.tolist() == [[True, True, False], [True, True, True]]
    for row, caption in zip(rows[present], IMAGES[2] + IMAGES[0], strict=True):
        episode = CaptionEpisodes(torch.tensor([0]), None, LENGTH)
        for token in [*caption, 0]:
            if episode.step(torch.tensor([0]), torch.tensor([token if token < WORDS else UNKNOWN])):
                break
        torch.testing.assert_close(row, episode.tokens[0])


def test_truncated_captions_are_counted():
    assert make_corpus().truncated == 1


def test_the_discriminator_gets_every_caption_that_g_could_write_and_no_other():
    rows, present = make_corpus().all_captions(torch.arange(3)).without_unknown_words()
    expected = [(2, 3, 0), (3, 3, 3, 0), (2, 3, 4, 2), (4, 4, 4, 4)]
    assert list(map(unpadded, rows[present])) == expected


def test_a_random_caption_can_be_any_of_the_images_captions():
    corpus, images = make_corpus(), torch.arange(3)
    picks = torch.cat([corpus.random_caption(images, key).captions for key in range(40)], dim=1)
    for picked, own in zip(picks, corpus.all_captions(images).captions, strict=True):
        assert set(map(unpadded, picked)) == set(map(unpadded, own))
