"""Predicts where Ray puts a run's actors. Ray itself waits forever for what does not fit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_UNIT = 10_000  # Ray counts in ten-thousandths


class Bundle(NamedTuple):
    """What one actor reserves. Its threads may also use the cores of actors that are waiting."""

    cpus: float
    gpus: float
    threads: int

    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus}


class Node(NamedTuple):
    cpus: float
    gpus: float
    memory: float = math.inf


class Placement:
    """What is still free on each node, and on each of its cards."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._cpus = [round(node.cpus * _UNIT) for node in nodes]
        self._cards = [[_UNIT] * int(node.gpus) for node in nodes]

    def reserve(self, bundles: Sequence[Bundle]) -> Bundle | None:
        """Reserves one run's bundles, and returns the first that has no room, if any.

        Ray chooses nodes by their totals, for the largest bundles first. Each node then takes its
        bundles in their order, and gives each the fullest card that has room for it.
        """
        needs = [(round(each.gpus * _UNIT), round(each.cpus * _UNIT)) for each in bundles]
        totals, chosen = list(map(sum, self._cards)), {}
        for index in sorted(range(len(needs)), key=needs.__getitem__, reverse=True):
            gpus, cpus = needs[index]
            roomy = (n for n, free in enumerate(self._cpus) if free >= cpus and totals[n] >= gpus)
            if (node := next(roomy, None)) is None:
                return bundles[index]
            chosen[index] = node
            self._cpus[node] -= cpus
            totals[node] -= gpus
        for index, (gpus, _) in enumerate(needs):
            cards = self._cards[chosen[index]]
            if gpus:
                if not (fitting := [free for free in cards if free >= gpus]):
                    return bundles[index]
                cards[cards.index(min(fitting))] -= gpus
        return None
