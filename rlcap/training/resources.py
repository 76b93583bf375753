"""How a run's CPUs and GPUs are divided among its actors, and whether the cluster has them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import ray
import torch
from ray._private.state import state as cluster_state

from rlcap.config import Resources
from rlcap.errors import UserError

_MOST_CPUS = 16  # by default; matrices this small gain nothing from more threads
_TRIAL_MEMORY = 3e9  # bytes, for its three processes with torch in each
_UNBOUNDED = 1024  # nodes, where the autoscaler has no limit


class Share(NamedTuple):
    """What one actor reserves, and the threads it runs: also on the cores of those that wait."""

    cpus: float
    gpus: float
    threads: int

    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus}


class Plan(NamedTuple):
    learner: Share
    rollouts: Share
    discriminator: Share
    rollout_actors: int

    def shares(self) -> list[Share]:
        """In RLlib's order of bundles, with D's appended."""
        return [self.learner, *[self.rollouts] * self.rollout_actors, self.discriminator]

    def side_by_side(self) -> "Plan":
        """With threads for actors that work at once. D's short turns share the rollouts' cores."""
        others = max(1, self.learner.threads // 2)
        return Plan(
            self.learner._replace(threads=max(1, self.learner.threads - others)),
            self.rollouts._replace(threads=max(1, others // self.rollout_actors)),
            self.discriminator._replace(threads=others),
            self.rollout_actors,
        )


class Node(NamedTuple):
    cpus: float
    gpus: float
    memory: float = math.inf


def cluster_nodes() -> list[Node]:
    """The nodes that Ray has or, on an autoscaling cluster, can have."""
    autoscaler = cluster_state.get_cluster_config()
    sizes = [
        group.resources
        for group in (autoscaler.node_group_configs if autoscaler else [])
        for _ in range(_UNBOUNDED if group.max_count < 0 else group.max_count)
    ]
    running = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    # A launcher file for a lab's own machines declares no resources for them.
    views = (
        [Node(n.get("CPU", 0), n.get("GPU", 0), n.get("memory") or math.inf) for n in view]
        for view in (running, sizes)
    )
    return max(views, key=lambda nodes: sum(node.cpus for node in nodes))


def plan_resources(request: Resources, nodes: Sequence[Node], trials: int = 1) -> Plan:
    """Divides a request among a run's actors, or says what `nodes` lack for it."""
    total = Node(sum(node.cpus for node in nodes), sum(node.gpus for node in nodes))
    gpus = min(1, total.gpus) if request.gpus is None else request.gpus
    if gpus > total.gpus:
        raise _missing(f"{gpus:g} GPUs (resources.gpus), but Ray can have {total.gpus:g}")
    cpus = request.cpus or _fair_cpus(nodes, gpus, trials)
    if cpus > total.cpus:
        raise _missing(f"{cpus} CPUs (resources.cpus), but Ray can have {total.cpus:g}")

    actors = request.rollout_actors
    if gpus <= 1:
        learner_gpus, rollout_gpus, discriminator_gpus = gpus / 2, gpus / 4 / actors, gpus / 4
    else:  # the learner and D share one card, and the rollout actors have the others
        learner_gpus, rollout_gpus, discriminator_gpus = (
            0.5,
            1 / math.ceil(actors / (gpus - 1)),
            0.5,
        )
    threads = int(min(cpus, max(node.cpus for node in nodes)))
    plan = Plan(
        Share(_round_down(cpus / 2), _round_down(learner_gpus), threads),
        Share(_round_down(cpus / 4 / actors), _round_down(rollout_gpus), max(1, threads // actors)),
        Share(_round_down(cpus / 4), _round_down(discriminator_gpus), threads),
        actors,
    )
    _check_fit(plan, nodes)
    return plan


def trials_at_once(plan: Plan, nodes: Sequence[Node]) -> int:
    """How many trials the nodes have the CPUs and GPUs for."""
    cpus, gpus, _ = map(sum, zip(*plan.shares(), strict=True))
    fit = sum(node.cpus for node in nodes) / cpus
    if gpus:
        fit = min(fit, sum(node.gpus for node in nodes) / gpus)
    return max(1, int(fit + 1e-6))


def actor_device() -> torch.device:
    """The GPU that Ray gave this actor, if any."""
    return torch.device("cuda" if ray.get_gpu_ids() else "cpu")


def _fair_cpus(nodes: Sequence[Node], gpus: float, trials: int) -> int:
    """An equal part of the CPUs for each trial that can run at once, and no more than a node's."""
    usable = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
    if not usable:
        return 1
    at_once = min(trials, sum(node.gpus for node in nodes) // gpus) if gpus else trials
    equal = sum(node.cpus for node in usable) // at_once
    # Enough CPUs that Ray starts no more trials on a node than its memory holds.
    for_memory = max(math.ceil(node.cpus * _TRIAL_MEMORY / node.memory) for node in usable)
    return int(min(max(1, equal, for_memory), max(node.cpus for node in usable), _MOST_CPUS))


def _round_down(amount: float) -> float:
    return math.floor(amount * 1000) / 1000  # Ray counts in fixed point, and the sum has to fit


def _check_fit(plan: Plan, nodes: Sequence[Node]) -> None:
    free = list(nodes)
    for share in sorted(plan.shares(), reverse=True):
        for index, node in enumerate(free):
            left = Node(round(node.cpus - share.cpus, 4), round(node.gpus - share.gpus, 4))
            if left.cpus >= 0 and left.gpus >= 0:
                free[index] = left
                break
        else:
            raise _missing(
                f"{share.cpus:g} CPUs and {share.gpus:g} GPUs on one node for one of its actors, "
                "and no node has room for that beside the others"
            )


def _missing(need: str) -> UserError:
    return UserError(f"A run needs {need}. Ask for less under `resources`, or add machines.")
