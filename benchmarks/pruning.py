"""Replays the learning curves of an unpruned search through rlcap's pruning rule, and through ASHA.

`python -m benchmarks pruning` trains the curves first. `python -m benchmarks.pruning RUN` takes
those of any finished search with `search.prune=false` in which all trials have the same N and g.
"""

import json
import random
import sys
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

from ray.tune.schedulers import ASHAScheduler

from benchmarks.bench import Bench, Size
from benchmarks.commands import rlcap
from rlcap.tuning.pruning import Curve, cannot_catch_up

_SEARCHES, _TRIALS = 1000, 8
_CONFIG = """
generator:
  {kind: lstm, embedding: 64, hidden: 128, attention_heads: 0, dropout: 0.1, keep_spelling: false,
   max_length: 20}
discriminator: {embedding: 32, filters: {1: 32, 2: 32, 3: 32}}
pretraining: {learning_rate: 0.005}
schedule: {epoch_images: 640, discriminator_pretrain_epochs: 2, adversarial_epochs: 12}
validation: {images: 500}
decoding: {method: beam}
batch_size: 32
resources: {cpus: 1}
search:
  method: grid
  prune: false
  space:
    schedule.generator_pretrain_epochs: [8, 16, 32]
    policy.learning_rate: [0.0003, 0.001, 0.003]
"""


class Trial(NamedTuple):
    """The first rounds of a curve. They are exactly what a trial with a smaller N would give."""

    curve: int
    scores: tuple[float, ...]

    @property
    def rounds(self) -> int:
        return len(self.scores) - 1


Rule = Callable[[Trial, dict[Trial, Curve]], bool]
"""Whether to stop a trial, given how far every trial has come."""


def pruning(bench: Bench, size: Size) -> dict[str, float]:
    """Nine curves of small LSTMs, each with 12 rounds."""
    with TemporaryDirectory() as scratch:
        config, run = Path(scratch, "config.yaml"), Path(scratch, "run")
        config.write_text(_CONFIG)
        rlcap("tune", config, "--data", bench.dataset.folder.address, "--out", run)
        return figures(run)


def figures(run: Path) -> dict[str, float]:
    """For all curves, and for the closer race without those of the best pre-training."""
    curves = _read_curves(run)
    best_start = max(scores[0] for scores in curves)
    rest = [scores for scores in curves if scores[0] < best_start]
    return replay(curves) | {f"close_{k}": v for k, v in (replay(rest) if rest else {}).items()}


def _read_curves(run: Path) -> list[list[float]]:
    result = json.loads((run / "result.json").read_text())
    files = (
        run / f"trials/{t['trial']}/history.json" for t in result["trials"] if "error" not in t
    )
    return [Curve.of(json.loads(file.read_text()), result["metric"]).scores for file in files]


def replay(curves: list[list[float]], searches: int = _SEARCHES) -> dict[str, float]:
    """Each search draws its trials from the curves, cut to a quarter, half or all of their rounds.

    One, two or four run at once. Half of the searches start short trials first, as rlcap's grid and
    random searches do, and the others go in any order, as Optuna's may.
    """
    rng, totals = random.Random(0), Counter[str]()
    pool = [
        Trial(index, tuple(scores[: 1 + max(1, (len(scores) - 1) // part)]))
        for index, scores in enumerate(curves)
        for part in (4, 2, 1)
    ]
    pool = list(dict.fromkeys(pool))
    for number in range(searches):
        trials, at_once = rng.sample(pool, min(_TRIALS, len(pool))), rng.choice([1, 2, 4])
        if number % 2:
            trials.sort(key=lambda trial: trial.rounds)
        everything = {trial: trial.rounds for trial in trials}
        for name, rule in {"rlcap": _rlcap, "asha": _asha()}.items():
            trained = _search(trials, at_once, rule)
            finished = [trial for trial in trials if trained[trial] == trial.rounds]
            lost = max(max(t.scores) for t in trials) - max(max(t.scores) for t in finished)
            totals[f"{name}_winner_survives"] += (lost == 0) / searches
            totals[f"{name}_mean_score_lost"] += lost / searches
            totals[f"{name}_most_score_lost"] = max(totals[f"{name}_most_score_lost"], lost)
            totals[f"{name}_rounds_saved"] += (1 - _work(trained) / _work(everything)) / searches
    return dict(totals)


def _search(trials: list[Trial], at_once: int, rule: Rule) -> dict[Trial, int]:
    """How many rounds each trial gets. The running ones take turns, a round at a time."""
    waiting, running = deque(trials[at_once:]), deque(trials[:at_once])
    trained, seen = dict.fromkeys(trials, 0), dict[Trial, Curve]()
    while running:
        trained[trial := running.popleft()] += 1
        scores = list(trial.scores[: trained[trial] + 1])
        seen[trial] = Curve(scores, max(scores))
        if not rule(trial, seen) and trained[trial] < trial.rounds:
            running.append(trial)
        elif waiting:
            running.append(waiting.popleft())
    return trained


def _work(trained: dict[Trial, int]) -> int:
    """Rounds that trials share count once, as with the stage cache."""
    return len({(trial.curve, n) for trial, rounds in trained.items() for n in range(rounds)})


def _rlcap(trial: Trial, seen: dict[Trial, Curve]) -> bool:
    others = [curve for other, curve in seen.items() if other != trial]
    return cannot_catch_up(seen[trial], trial.rounds, others)


def _asha() -> Rule:
    """Stops the worse half by best score so far, after 1, 2, 4... rounds."""
    asha = ASHAScheduler("round", "best", "max", 2**10, 1, 2)

    def rule(trial: Trial, seen: dict[Trial, Curve]) -> bool:
        named: Any = SimpleNamespace(trial_id=trial)
        if (done := len(seen[trial].scores) - 1) == 1:
            asha.on_trial_add(None, named)
        result = {"round": done, "best": seen[trial].best}
        return asha.on_trial_result(None, named, result) == asha.STOP

    return rule


if __name__ == "__main__":
    print(json.dumps(figures(Path(sys.argv[1])), indent=1))
