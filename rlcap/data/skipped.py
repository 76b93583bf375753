"""Counts the photos that are left out of a dataset, and stops the run if there are too many."""

from collections.abc import Sequence

from rlcap.runtime.console import printable
from rlcap.runtime.errors import UserError

_MAX_LISTED = 10
_DEFAULT_COUNT, _DEFAULT_SHARE = 10, 0.02  # of photos that may be skipped: the larger applies


def listing(items: Sequence[object]) -> str:
    """The first few items, each on an indented line of its own."""
    lines = [*items[:_MAX_LISTED]]
    if len(items) > _MAX_LISTED:
        lines.append(f"and {len(items) - _MAX_LISTED:,} more")
    return "".join(f"\n  {printable(str(line))}" for line in lines)


class SkippedPhotos:
    """Most datasets have a few unusable photos. Many suggest a wrong path, and stop the run.

    Uncaptioned photos have a limit of their own, so that a large library hides no such loss.
    """

    def __init__(self, total: int, limit: int | None = None, uncaptioned: int = 0) -> None:
        self._totals, self._limit = {True: total, False: uncaptioned}, limit
        self._by_kind: dict[bool, list[str]] = {True: [], False: []}  # whether they have captions
        self.reasons: list[str] = []
        self.captions = 0

    def add(self, reason: str, captions: int) -> None:
        self.reasons.append(reason)
        self._by_kind[captions > 0].append(reason)
        self.captions += captions

    def check(self, advice: str) -> None:
        for kind, reasons in self._by_kind.items():
            total = self._totals[kind]
            default = min(max(_DEFAULT_COUNT, int(_DEFAULT_SHARE * total)), (total - 1) // 2)
            limit = min(default if self._limit is None else self._limit, total - 1)
            if reasons and len(reasons) > limit:
                raise UserError(
                    f"{len(reasons):,} of {total:,} photos are missing or unreadable:"
                    f"{listing(reasons)}\n{advice} To go on without them, raise --max-skipped."
                )
