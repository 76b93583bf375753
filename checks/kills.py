"""Kills `rlcap train` at random moments, and compares the result with an unbroken run's.

    python -m checks.kills
    python -m checks.kills DATA [CONFIG] [KEY=VALUE]...

Without DATA, it checks both generators on drawn scenes: an LSTM, and LoRA adapters of a tiny random
vision-language model. DATA is a prepared dataset, and without CONFIG it gets its encoder's recipe.
Each run is killed several times, so the moments also fall into resumed runs.
"""

import argparse
import csv
import random
import time
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import rlcap
from rlcap.data.scenes import scenes
from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of
from tests.commands import Running, assert_same_end
from tests.tiny_vlms import save_tiny_vlm

SETTINGS = {
    "lstm": ["quick"],
    # A random base needs a much higher rate than a trained one.
    "vlm": ["vlm", "pretraining.learning_rate=0.02", "generator.rank=4"],
}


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


def prepare_scenes(scratch: Path) -> Path:
    """A small dataset of a tiny random model's image tokens. Both generators can train on it."""
    (photos := scratch / "photos").mkdir()
    with (photos / "captions.csv").open("w", newline="") as file:
        (table := csv.writer(file)).writerow(["image", "caption", "split"])
        for split, count in {"train": 96, "val": 16}.items():
            for scene in scenes()[split][:count]:
                scene.draw().save(photos / f"{scene.name}.png")
                table.writerows([f"{scene.name}.png", text, split] for text in scene.captions())
    rlcap.prepare(photos, scratch / "data", encoder=str(save_tiny_vlm(scratch / "base")))
    return scratch / "data"


def check(data: str | Path, settings: list[str], runs: int, scratch: Path) -> None:
    train = partial(Running, "train", *settings, "--data", data, "--out")
    rng, unbroken = random.Random(0), scratch / "unbroken"
    with train(unbroken) as command:
        assert command.process.wait() == 0, command.output()
    for number in range(runs):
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


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--runs", type=int, default=4, help="how many runs to kill")
    parser.add_argument("--generator", choices=SETTINGS, help="without DATA, check only this one")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        if options.data:
            return check(options.data, options.settings, options.runs, Path(folder))
        data = prepare_scenes(Path(folder))
        for kind in [options.generator] if options.generator else SETTINGS:
            print(f"== {kind}", flush=True)
            check(data, SETTINGS[kind], options.runs, Path(folder, kind))
    return None


if __name__ == "__main__":
    main()
