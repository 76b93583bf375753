"""Kills `rlcap train quick` at random moments, and holds its end against an unbroken run's.

Run it as `python -m checks.kills DATA`, with the scenes prepared in DATA. A run is killed several
times on its way, so the moments also fall into resumed ones.
"""

import random
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of
from tests.commands import Running, assert_same_end

RUNS = 4
# For each phase, the file or the number of epochs that begins it, and about how long it lasts.
PHASES = {
    "start-up": ("run.json", 10),
    "pre-train G": (range(1, 7), 1),
    "pre-train D": ([8], 0.5),
    "adversarial": ([9, 10], 1),
    "a checkpoint": ("checkpoint.pt.partial", 0),
    "the export": ("model", 0.01),
}


def has_begun(run: Path, sign: str | int) -> bool:
    if isinstance(sign, str):
        return (run / sign).exists()
    return len(history_of(Folder.at(run))) >= sign


def main(data: str, scratch: Path) -> None:
    chance, train = random.Random(0), partial(Running, "train", "quick", "--data", data, "--out")
    with train(scratch / "unbroken") as command:
        assert command.process.wait() == 0, command.output()
    for number in range(RUNS):
        run, phases = scratch / str(number), list(PHASES)
        phases.insert(chance.randint(1, 3), phases.pop(phases.index("a checkpoint")))
        for phase in phases:
            signs, lasts = PHASES[phase]
            sign = signs if isinstance(signs, str) else chance.choice(signs)
            with train(run) as command:
                command.until(partial(has_begun, run, sign), pause=0.0005)
                time.sleep(chance.uniform(0, lasts))
            left = sorted(
                file.name for file in run.glob("*") if file.suffix in (".pt", ".partial", "")
            )
            print(
                f"run {number}, {phase}: {len(history_of(Folder.at(run)))} epochs, {left}",
                flush=True,
            )
        with train(run) as command:
            assert command.process.wait() == 0, command.output()
        assert_same_end(run, scratch / "unbroken")
        print(f"run {number} ends as the unbroken one", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
