"""Whether a run's memory grows."""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import psutil

from benchmarks.bench import Bench, Size
from benchmarks.commands import progress_of

_ROUNDS, _STEPS = 25, 100  # the last round is not measured, since Ray ends with it
_WARM_UP, _AVERAGED = 4, 3


def memory(bench: Bench, size: Size) -> dict[str, float]:
    """The megabytes that `rlcap train quick` and all of Ray hold, early and 2,000 steps later."""
    schedule = {"generator_pretrain_epochs": 2, "adversarial_epochs": _ROUNDS}
    schedule |= {"epoch_images": 16 * _STEPS, "generator_epochs": 1}
    with TemporaryDirectory() as scratch:
        arguments = ["--data", bench.dataset.folder, "--out", Path(scratch, "run")]
        lines = progress_of(
            "train", "quick", *arguments, f"schedule={schedule}", "validation.images=200"
        )
        rounds = (line for line in lines if line.startswith("adversarial"))
        held = [_megabytes() for number, _ in enumerate(rounds, 1) if number < _ROUNDS]
    early, late = (fmean(held[end - _AVERAGED : end]) for end in (_WARM_UP, _ROUNDS - 1))
    return {"ratio": early / late, "early_megabytes": early, "late_megabytes": late}


def _megabytes() -> float:
    """Of this process's descendants, without the files that they map."""
    infos = [each.memory_info() for each in psutil.Process().children(recursive=True)]
    return sum(info.rss - info.shared for info in infos) / 1e6
