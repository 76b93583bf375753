import threading

import pytest
import torch

from rlcap.runtime.halves import batches_at_once, map_in_pairs

pytestmark = pytest.mark.usefixtures("two_threads")


def test_two_batches_run_at_once_with_one_thread_each_and_come_in_order():
    both = threading.Barrier(2, timeout=30)

    def work(batch):
        if batch < 4:
            both.wait()
        return batch, torch.get_num_threads()

    results = map_in_pairs(work, range(5), batches_at_once(torch.device("cpu")))
    assert list(results) == [(0, 1), (1, 1), (2, 1), (3, 1), (4, 2)]


def test_a_pair_also_runs_at_once_in_a_process_with_one_thread():
    both = threading.Barrier(2, timeout=30)

    def work(_):
        both.wait()
        return torch.get_num_threads()

    torch.set_num_threads(1)
    assert list(map_in_pairs(work, range(2), 2)) == [1, 1]


@pytest.mark.parametrize("batches", [[0, 1], [1, 0]])
def test_an_error_in_either_half_is_raised_and_the_threads_come_back(batches):
    with pytest.raises(ZeroDivisionError):
        list(map_in_pairs(lambda batch: 1 / batch, batches, 2))
    assert torch.get_num_threads() == 2
