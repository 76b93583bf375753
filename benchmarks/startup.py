"""How long the commands take to answer."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Bench, Size
from benchmarks.commands import rlcap
from benchmarks.timing import seconds

_REPEATS = 3
_UNTRAINED = "schedule={generator_pretrain_epochs: 1, adversarial_epochs: 0, epoch_images: 3200}"


def startup(bench: Bench, size: Size) -> dict[str, float]:
    """`rlcap caption` of one photo, against only importing timm and loading the same encoder."""
    dataset = bench.dataset
    load = f"import timm; timm.create_model({dataset.encoder!r}, pretrained=True, num_classes=0)"
    with TemporaryDirectory() as run:
        rlcap("train", "--data", dataset.folder, "--out", run, _UNTRAINED)
        photo, model = dataset.table["path"][0].as_py(), Path(run, "model")
        works = (
            lambda _: rlcap("caption", model, photo),
            lambda _: subprocess.run([sys.executable, "-c", load], check=True, capture_output=True),
            lambda _: rlcap("--help"),
        )
        times = [[seconds(work) for work in works] for _ in range(_REPEATS)]
    own, floor, usage = map(min, zip(*times, strict=True))
    return {"ratio": floor / own, "seconds": own, "baseline_seconds": floor, "help_seconds": usage}
