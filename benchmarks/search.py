"""A search with the stage cache and pruning, against the same grid with neither."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench, Size
from benchmarks.commands import rlcap

_GRID = {
    "schedule.generator_pretrain_epochs": [5, 10, 20],
    "schedule.discriminator_pretrain_epochs": [1, 3],
    "schedule.adversarial_epochs": [1, 2, 4],
}


def search(bench: Bench, size: Size) -> dict[str, float]:
    """18 schedules of `quick`, as whole commands."""
    with TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        rlcap("prepare", "scenes", "--out", data, "--encoder", "resnet18.a1_in1k")
        grid = ["--data", data, "search.method=grid", f"search.space={json.dumps(_GRID)}"]
        own, ours = _search(Path(scratch, "shared"), *grid)
        switches = "search.prune=false", "search.share_stages=false"
        plain, theirs = _search(Path(scratch, "plain"), *grid, *switches)
    return {
        "ratio": plain / own,
        "seconds": own,
        "baseline_seconds": plain,
        "trials": len(ours["trials"]),
        "pruned": sum(trial["status"] == "pruned" for trial in ours["trials"]),
        "score": ours["score"],
        "baseline_score": theirs["score"],
    }


def _search(run: Path, *arguments: object) -> tuple[float, dict]:
    elapsed, _ = rlcap("tune", "quick", "--out", run, *arguments)[-1]
    return elapsed, json.loads((run / "result.json").read_text())
