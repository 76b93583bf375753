"""How a run's CPUs and GPUs are divided among its actors, and whether the cluster has them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import ray
import torch

from rlcap.config.settings import Resources
from rlcap.distributed import ray_internals
from rlcap.distributed.address import launcher_config
from rlcap.distributed.placement import Bundle, Node, Placement
from rlcap.runtime.errors import UserError

_MAX_DEFAULT_CPUS = 16  # matrices this small gain nothing from more threads
# With several cards, D shares the first learner's. Its reservation is too small a gap for a rollout
# actor, which Ray would otherwise put there first. A reservation does not limit memory or speed.
_DISCRIMINATOR_GPUS = 0.01


class ResourcePlan(NamedTuple):
    learner: Bundle
    remote_learners: Bundle
    rollouts: Bundle
    discriminator: Bundle
    learners: int
    rollout_actors: int

    def bundles(self) -> list[Bundle]:
        """RLlib's actors come first, in its order, and then the actors that rlcap starts itself."""
        remote = [self.remote_learners] * (self.learners - 1)
        return [self.learner, *[self.rollouts] * self.rollout_actors, *remote, self.discriminator]

    @property
    def has_several_cards(self) -> bool:
        return self.remote_learners.gpus == 1

    def remote_learner_bundles(self) -> range:
        return range(1 + self.rollout_actors, self.rollout_actors + self.learners)

    def actor_options(self, index: int) -> dict[str, float]:
        """Ray's options for the actor that takes the bundle at `index`."""
        bundles, in_trial = self.bundles(), ray.util.get_current_placement_group() is not None
        bundle = bundles[index]
        return {
            "num_cpus": bundle.cpus,
            "num_gpus": bundle.gpus,
            "placement_group_bundle_index": index % len(bundles) if in_trial else -1,
        }

    @property
    def shares_cores(self) -> bool:
        """Whether one learner and the other actors compute on the same CPU cores."""
        cpus = sum(each.cpus for each in self.bundles())
        return self.learners == 1 and not self.learner.gpus and cpus <= self.discriminator.threads

    def concurrent(self) -> ResourcePlan:
        """The thread counts when all actors work at once. D shares the rollout actors' cores."""
        all_threads = self.discriminator.threads
        others = max(1, all_threads // 2)
        return self._replace(
            learner=self.learner._replace(threads=max(1, (all_threads - others) // self.learners)),
            rollouts=self.rollouts._replace(threads=max(1, others // self.rollout_actors)),
            discriminator=self.discriminator._replace(threads=others),
        )


def cluster_nodes() -> list[Node]:
    """The nodes that Ray has or, on an autoscaling cluster, can have."""
    running = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    joined = not ray_internals.started_ray_here()
    # A launcher file for a lab's own machines declares no resources for them.
    views = (
        [Node(n.get("CPU", 0), n.get("GPU", 0), n.get("memory") or math.inf) for n in view]
        for view in (running, launchable_nodes() if joined else [])
    )
    return max(views, key=lambda nodes: sum(node.cpus for node in nodes))


def launchable_nodes() -> list[dict[str, float]]:
    """From the file that `ray up` leaves on the head. Ray's autoscaler publishes no such list."""
    if not (launcher := launcher_config()):
        return []
    kinds = dict(launcher["available_node_types"])
    head = kinds.pop(launcher["head_node_type"])
    workers = [
        kind.get("resources", {}) for kind in kinds.values() for _ in range(kind["max_workers"])
    ]
    workers.sort(key=lambda size: (size.get("GPU", 0), size.get("CPU", 0)), reverse=True)
    return [head.get("resources", {}), *workers[: launcher["max_workers"]]]


def plan_resources(
    request: Resources, nodes: Sequence[Node], trials: int = 1, memory: float = 0
) -> ResourcePlan:
    """Divides a request among a run's actors, or says what `nodes` lack for it.

    `trials` may run at once, and each needs `memory` bytes.
    """
    total = Node(sum(node.cpus for node in nodes), sum(node.gpus for node in nodes))
    gpus = min(1, total.gpus) if request.gpus is None else request.gpus
    if gpus > total.gpus:
        raise _missing(f"{gpus:g} GPUs (resources.gpus), but Ray can have {total.gpus:g}")
    cpus = request.cpus or _fair_cpus(nodes, gpus, trials, memory)
    if cpus > total.cpus:
        raise _missing(f"{cpus} CPUs (resources.cpus), but Ray can have {total.cpus:g}")

    actors, learners = request.rollout_actors, request.learners
    if gpus <= 1:
        gpu_parts = gpus / 2 / learners, gpus / 2 / learners, gpus / 4 / actors, gpus / 4
    elif gpus > learners:
        actors_per_card = math.ceil(actors / (gpus - learners))
        gpu_parts = 1 - _DISCRIMINATOR_GPUS, 1, 1 / actors_per_card, _DISCRIMINATOR_GPUS
    else:
        raise UserError(
            f"{learners} learners with a card each, and the rollout actors, need {learners + 1} "
            "GPUs. Raise resources.gpus, or lower resources.learners."
        )
    all_threads = int(min(cpus, max(node.cpus for node in nodes)))
    cpu_parts = cpus / 2 / learners, cpus / 2 / learners, cpus / 4 / actors, cpus / 4
    threads = (max(1, all_threads // count) for count in (learners, learners, actors, 1))
    first, remote, rollouts, discriminator = map(
        Bundle, map(_round_down, cpu_parts), map(_round_down, gpu_parts), threads, strict=True
    )
    plan = ResourcePlan(first, remote, rollouts, discriminator, learners, actors)
    _check_fit(plan, nodes, gpus > 0)
    return plan


def trials_at_once(plan: ResourcePlan, nodes: Sequence[Node]) -> int:
    """How many trials the nodes have the CPUs and GPUs for."""
    placement, count = Placement(nodes), 0
    while not placement.reserve(plan.bundles()):
        count += 1
    return max(1, count)


@contextmanager
def first_card_reserved(plan: ResourcePlan) -> Iterator[None]:
    """Keeps other actors off the card of a learner that runs in this process, outside of Ray."""
    group = ray.util.placement_group([{"GPU": plan.learner.gpus}])
    try:
        group.wait()
        yield
    finally:
        ray.util.remove_placement_group(group)


def actor_device() -> torch.device:
    """The GPU that Ray gave this actor, if any."""
    return torch.device("cuda" if ray.get_gpu_ids() else "cpu")


def _fair_cpus(nodes: Sequence[Node], gpus: float, trials: int, memory: float) -> int:
    """An equal part of the CPUs for each concurrent trial, up to one node's CPUs."""
    usable = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
    if not usable:
        return 1
    at_once = min(trials, sum(node.gpus for node in nodes) // gpus) if gpus else trials
    equal = sum(node.cpus for node in usable) // at_once
    # Enough CPUs that Ray starts no more trials on a node than its memory holds.
    for_memory = max(math.ceil(node.cpus * memory / node.memory) for node in usable)
    return int(min(max(1, equal, for_memory), max(node.cpus for node in usable), _MAX_DEFAULT_CPUS))


def _round_down(amount: float) -> float:
    return math.floor(amount * 1000) / 1000  # Ray counts in fixed point, and the sum has to fit


def _check_fit(plan: ResourcePlan, nodes: Sequence[Node], wants_gpus: bool) -> None:
    if not all(each.cpus and bool(each.gpus) == wants_gpus for each in plan.bundles()):
        raise UserError(
            "An actor would get less than a thousandth of a CPU or GPU. Raise resources.cpus or "
            "resources.gpus, or ask for fewer actors."
        )
    if bundle := Placement(nodes).reserve(plan.bundles()):
        raise _missing(
            f"{bundle.cpus:g} CPUs and {bundle.gpus:g} GPUs on one node for one of its actors, "
            "and no node or card has room for that beside the others"
        )


def _missing(need: str) -> UserError:
    return UserError(f"A run needs {need}. Ask for less under `resources`, or add machines.")
