import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
import torch

from rlcap.distributed import process_group
from rlcap.distributed.failures import WorkerLost, translated_errors
from rlcap.distributed.process_group import ProcessGroup, choose_backend


@pytest.mark.parametrize(
    ("cards", "backend"),
    [(["a", "b", "c"], "nccl"), (["a", "b", "a"], "gloo"), (["a", ""], "gloo"), (["", ""], "gloo")],
)
def test_nccl_is_chosen_only_if_each_learner_has_a_card_of_its_own(cards, backend):
    assert choose_backend(cards) == backend


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize(("cards", "backend"), [("aa", "gloo"), ("ab", "nccl")])
def test_learners_agree_on_a_backend_and_notice_one_that_leaves(monkeypatch, cards, backend):
    class FakeNccl:
        """Like NCCL, it would not notice a lost peer. It marks the values that it was given."""

        def allreduce(self, tensors):
            tensors[0].fill_(-1)
            return self

        def wait(self, timeout):
            pass

        def abort(self):
            pass

    def total(rank):
        groups[rank].all_reduce(values := torch.tensor([rank + 1.0]))
        return groups[rank].backend, values.item()

    monkeypatch.setattr(process_group, "_card_of", lambda card: card)
    monkeypatch.setattr(process_group, "_connect_nccl", lambda *_: FakeNccl())
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    name = uuid.uuid4().hex
    with ThreadPoolExecutor(2) as pool:
        groups = list(pool.map(lambda rank: ProcessGroup(name, rank, 2, cards[rank]), [0, 1]))
        assert list(pool.map(total, [0, 1])) == [(backend, 3 if backend == "gloo" else -1)] * 2
    groups[1].leave()
    with pytest.raises(WorkerLost):
        total(0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_learners_on_two_cards_add_up_over_nccl_and_outlive_a_killed_peer():
    from rlcap.distributed.startup import ray_session

    @ray.remote(num_cpus=0, num_gpus=1)
    class Learner:
        def join(self, rank):
            self.group = ProcessGroup("two cards", rank, 2, torch.device("cuda"))
            return self.group.backend

        def total(self, value):
            self.group.all_reduce(values := torch.full([100_000], value, device="cuda"))
            return values.unique().tolist()

    with ray_session():
        first, second = Learner.remote(), Learner.remote()
        assert ray.get([first.join.remote(0), second.join.remote(1)]) == ["nccl"] * 2
        assert ray.get([first.total.remote(1.0), second.total.remote(2.0)]) == [[3.0]] * 2
        ray.kill(second)
        with pytest.raises(WorkerLost), translated_errors():
            ray.get(first.total.remote(1.0), timeout=60)
        assert ray.get(first.__ray_call__.remote(lambda _: torch.ones(1, device="cuda").item()))
