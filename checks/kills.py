"""Kills `rlcap train` at random moments, and compares the result with an unbroken run's.

    python -m checks.kills DATA [CONFIG] [KEY=VALUE]...

DATA is a prepared dataset, and CONFIG is `quick` unless another is given. For the pre-trained
generator, use `vlm` with a small dataset of image tokens. Each run is killed several times, so the
moments also fall into resumed runs.
"""

import random
import sys
import time
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of
from tests.commands import Running, assert_same_end

RUNS = 4


class Phase(NamedTuple):
    start: str | int
    """The file that appears when the phase starts, or the number of epochs finished by then."""
    seconds: float


def epochs(run: Path) -> int:
    return len(history_of(Folder.at(run)))


def has_started(run: Path, phase: Phase) -> bool:
    if isinstance(phase.start, str):
        return (run / phase.start).exists()
    return epochs(run) >= phase.start


def choose_phases(history: list[dict], rng: random.Random) -> dict[str, Phase]:
    """Start-up, a random epoch of each stage, the writing of a checkpoint, and the export."""
    phases = [("start-up", Phase("run.json", 5))]
    for stage, records in groupby(enumerate(history), lambda pair: pair[1]["stage"]):
        done, record = rng.choice(list(records))
        phases.append((stage, Phase(done or "run.json", record["seconds/epoch"])))
    position = rng.randint(1, max(1, len(phases) - 1))
    phases.insert(position, ("a checkpoint", Phase("checkpoint.pt.partial", 0)))
    return dict([*phases, ("the export", Phase("model", 0.01))])


def main(data: str, settings: list[str], scratch: Path) -> None:
    train = partial(Running, "train", *settings, "--data", data, "--out")
    rng, unbroken = random.Random(0), scratch / "unbroken"
    with train(unbroken) as command:
        assert command.process.wait() == 0, command.output()
    for number in range(RUNS):
        run = scratch / str(number)
        for name, phase in choose_phases(history_of(Folder.at(unbroken)), rng).items():
            with train(run) as command:
                command.until(partial(has_started, run, phase), pause=0.0005)
                time.sleep(rng.uniform(0, phase.seconds))
            left = sorted(
                file.name for file in run.glob("*") if file.suffix in (".pt", ".partial", "")
            )
            print(f"run {number}, {name}: {epochs(run)} epochs, {left}", flush=True)
        with train(run) as command:
            assert command.process.wait() == 0, command.output()
        assert_same_end(run, unbroken)
        print(f"run {number} has the same weights as the unbroken one", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    data, *settings = sys.argv[1:]
    if all("=" in each for each in settings):
        settings.insert(0, "quick")
    with TemporaryDirectory() as folder:
        main(data, settings, Path(folder))
