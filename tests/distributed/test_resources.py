import pytest

from rlcap import UserError
from rlcap.config.settings import Resources
from rlcap.distributed.placement import Bundle, Node, Placement
from rlcap.distributed.resources import plan_resources, trials_at_once


def reserved(plan):
    return tuple(round(sum(column), 2) for column in zip(*plan.bundles(), strict=True))[:2]


def test_a_run_takes_the_machine_and_a_search_divides_it():
    alone, shared = (plan_resources(Resources(), [Node(2, 0)], trials) for trials in (1, 8))
    assert (reserved(alone), {share.threads for share in alone.bundles()}) == ((2, 0), {2})
    assert (reserved(shared), {share.threads for share in shared.bundles()}) == ((1, 0), {1})


def test_a_search_starts_no_more_trials_than_memory_holds():
    cpus, _ = reserved(
        plan_resources(Resources(), [Node(12, 0, memory=10e9)], trials=20, memory=3e9)
    )
    assert 12 // cpus == 3


@pytest.mark.parametrize("actors", [1, 3, 7])
def test_every_actor_gets_a_part_of_a_gpu_when_there_is_one(actors):
    nodes = [Node(4, 0), Node(8, 1), Node(8, 1)]
    plan = plan_resources(Resources(rollout_actors=actors), nodes, trials=10)
    assert all(share.gpus for share in plan.bundles())
    assert reserved(plan) == pytest.approx((8, 1), abs=0.011)


def test_rollout_actors_get_the_gpus_after_the_first():
    plan = plan_resources(Resources(gpus=3, rollout_actors=4), [Node(16, 4)])
    assert [share.gpus for share in plan.bundles()] == [0.99, *[0.5] * 4, 0.01]


def test_fractions_of_different_cards_do_not_add_up():
    bundles = [Bundle(1, gpus, 1) for gpus in (0.5, 0.333, 0.333, 0.333, 0.5)]
    assert Placement([Node(8, 2)]).reserve(bundles) is bundles[-1]
    assert Placement([Node(8, 3)]).reserve(bundles) is None


@pytest.mark.parametrize("cards_per_node", [1, 2, 8])
def test_any_number_of_rollout_actors_fits_the_cards_that_were_asked_for(cards_per_node):
    for gpus in (2, 4, 8):
        nodes = [Node(16, min(gpus, cards_per_node))] * max(1, gpus // cards_per_node)
        for actors in range(1, 12):
            plan = plan_resources(Resources(gpus=gpus, rollout_actors=actors), nodes)
            assert plan.has_several_cards
            assert sum(each.gpus for each in plan.bundles()) < gpus + 1e-6


def test_trials_that_run_at_once_are_counted_node_by_node():
    nodes = [Node(4, 0), *[Node(1, 0)] * 8]  # only the first has room for a learner
    assert trials_at_once(plan_resources(Resources(cpus=4), nodes), nodes) < 3
    plan = plan_resources(Resources(gpus=0.25), nodes := [Node(16, 2)], trials=20)
    assert trials_at_once(plan, nodes) == 8


def test_learners_get_a_gpu_each_or_share_a_single_one():
    several = plan_resources(Resources(gpus=4, learners=3), [Node(16, 4)])
    assert [share.gpus for share in several.bundles()] == [0.99, 1, 1, 1, 0.01]
    assert reserved(plan_resources(Resources(learners=2), [Node(16, 1)])) == (16, 1)


@pytest.mark.parametrize(
    ("request_", "nodes", "message"),
    [
        (Resources(gpus=1), [Node(2, 0)], r"1 GPUs \(resources.gpus\), but Ray can have 0"),
        (Resources(cpus=3), [Node(2, 0)], r"3 CPUs \(resources.cpus\), but Ray can have 2"),
        (Resources(gpus=2, learners=2), [Node(8, 2)], "need 3 GPUs"),
        (Resources(cpus=8), [Node(2, 0)] * 4, "4 CPUs and 0 GPUs on one node"),
        (Resources(gpus=0.001), [Node(2, 1)], "less than a thousandth"),
    ],
)
def test_a_request_that_can_never_fit_says_what_is_missing(request_, nodes, message):
    with pytest.raises(UserError, match=message):
        plan_resources(request_, nodes)
