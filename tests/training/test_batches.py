import numpy as np

from rlcap.training.batches import Batches


def test_an_epoch_visits_each_image_once_and_a_step_alone_decides_its_batch():
    batches = Batches(10, 4, "seed")
    epochs = [np.concatenate([batches[3 * epoch + i] for i in range(3)]) for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))
    assert (epochs[0] != epochs[1]).any()
    assert (Batches(10, 4, "seed")[3] == epochs[1][:4]).all()
