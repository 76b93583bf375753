"""What was left out of a dataset, and when that is too much."""

from collections.abc import Sequence

from rlcap.runtime.errors import UserError

_A_FEW = 10
_SMALL_SHARE = 0.02


def listing(items: Sequence[object]) -> str:
    """The first few items, each on an indented line of its own."""
    lines = [*items[:_A_FEW]]
    if len(items) > _A_FEW:
        lines.append(f"and {len(items) - _A_FEW:,} more")
    return "".join(f"\n  {line}" for line in lines)


class SkippedPhotos:
    """A few unusable photos are a dataset's quirks. Many mean a wrong path, and stop the run."""

    def __init__(self, total: int, limit: int | None = None) -> None:
        self.total = total
        usual = min(max(_A_FEW, int(_SMALL_SHARE * total)), (total - 1) // 2)
        self.limit = min(usual if limit is None else limit, total - 1)
        self.reasons: list[str] = []
        self.captions = 0

    def add(self, reason: str, captions: int) -> None:
        self.reasons.append(reason)
        self.captions += captions

    def check(self, advice: str) -> None:
        if len(self.reasons) > self.limit:
            raise UserError(
                f"{len(self.reasons):,} of {self.total:,} photos are missing or unreadable:"
                f"{listing(self.reasons)}\n{advice} To go on without them, raise --max-skipped."
            )
