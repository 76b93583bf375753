import numpy as np
import torch

from rlcap.data.vocabulary import UNKNOWN
from rlcap.rl.corpus import Batches, Corpus
from rlcap_envs import CaptionEpisodes
from tests.small import LENGTH, WORDS, unpadded

IMAGES = [[[2, 3], [4, 9, 2], [3, 3, 3]], [[7]], [[2, 3, 4, 2], [4, 4, 4, 4, 4, 2]]]


def make_corpus():
    captions = [caption for image in IMAGES for caption in image]
    offsets = (np.cumsum([0, *map(len, groups)]) for groups in (captions, IMAGES))
    return Corpus(np.concatenate(captions), *offsets, WORDS, LENGTH)


def test_human_captions_are_encoded_as_the_environment_encodes_generated_ones():
    owners, rows = make_corpus().every(torch.tensor([2, 0]))
    assert owners.tolist() == [0, 0, 1, 1, 1]
    for row, caption in zip(rows, IMAGES[2] + IMAGES[0], strict=True):
        episode = CaptionEpisodes(torch.tensor([0]), None, LENGTH)
        for token in [*caption, 0]:
            if episode.step(torch.tensor([0]), torch.tensor([token if token < WORDS else UNKNOWN])):
                break
        torch.testing.assert_close(row, episode.tokens[0])


def test_cut_captions_are_counted():
    assert make_corpus().cut == 1


def test_the_discriminator_gets_every_caption_that_g_could_write_and_no_other():
    torch.manual_seed(0)
    corpus, seen = make_corpus(), set()
    for _ in range(40):
        owners, rows = corpus.one_each(torch.arange(3), writable=True)
        assert owners.tolist() == [0, 2]
        seen |= set(zip(owners.tolist(), map(unpadded, rows), strict=True))
    assert seen == {(0, (2, 3, 0)), (0, (3, 3, 3, 0)), (2, (2, 3, 4, 2)), (2, (4, 4, 4, 4))}


def test_an_epoch_visits_each_image_once_and_a_step_alone_decides_its_batch():
    batches = Batches(10, 4, "seed")
    epochs = [np.concatenate([batches[3 * epoch + i] for i in range(3)]) for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))
    assert (epochs[0] != epochs[1]).any()
    assert (Batches(10, 4, "seed")[3] == epochs[1][:4]).all()
