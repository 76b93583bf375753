"""How long each command takes with the pre-trained generator, as a whole process."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.bench import Size
from benchmarks.commands import rlcap
from benchmarks.timing import seconds
from benchmarks.vlm_bench import VLMBench

_PHOTOS = 8
_PIPELINE = """
import sys, transformers
content = [{"type": "image", "path": sys.argv[2]}]
pipeline = transformers.pipeline("image-text-to-text", sys.argv[1])
pipeline(text=[{"role": "user", "content": content}])
"""


def vlm_commands(bench: VLMBench, size: Size) -> dict[str, float]:
    """In seconds. `pipeline_1` is a script that captions one photo with the export."""
    model, data = bench.model, bench.dataset.folder
    photos = bench.dataset.table["path"][:_PHOTOS].to_pylist()
    with TemporaryDirectory() as folder:
        exported, table = Path(folder, "exported"), Path(folder, "captions.csv")
        commands = {
            "caption_1": ("caption", model, photos[0]),
            f"caption_{_PHOTOS}": ("caption", model, *photos),
            f"caption_{_PHOTOS}_out": ("caption", model, *photos, "--out", table),
            "caption_out_again": ("caption", model, *photos, "--out", table),
            "eval_32": ("eval", model, "--data", data, "--split", "train"),
            "export": ("export", model, "--out", exported),
        }
        figures = {name: rlcap(*arguments)[-1][0] for name, arguments in commands.items()}
        script = [sys.executable, "-c", _PIPELINE, exported, photos[0]]
        plain = seconds(lambda _: subprocess.run(script, check=True, capture_output=True))
    return figures | {"pipeline_1": plain}
