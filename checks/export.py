"""Exports a model, and counts the photos for which plain transformers writes rlcap's caption.

    python -m checks.export MODEL PHOTOS...

The pipeline runs in a process that cannot import rlcap or peft, and is given only a photo's path.
It is compared with `rlcap caption --beam 3`. The check fails below 95%.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rlcap
from rlcap.data.photos import find_photos

PIPELINE = """
import json, sys
sys.modules["rlcap"] = sys.modules["peft"] = None
from transformers import pipeline

captioner = pipeline("image-text-to-text", sys.argv[1])
for photo in sys.argv[2:]:
    chat = [{"role": "user", "content": [{"type": "image", "image": photo}]}]
    print(json.dumps(captioner(chat)[0]["generated_text"][-1]["content"].strip()))
"""


def pipeline_captions(folder: Path, photos: list[Path]) -> list[str]:
    command = [sys.executable, "-I", "-c", PIPELINE, folder, *photos]
    return list(map(json.loads, subprocess.check_output(command, text=True).splitlines()))


def main(model: str, paths: list[str]) -> bool:
    photos = list(find_photos(paths))
    with TemporaryDirectory() as scratch:
        rlcap.export(model, folder := Path(scratch, "export"))
        exported = pipeline_captions(folder, photos)
    own = rlcap.Captioner.load(model).caption(photos, beam=3)
    different = [row for row in zip(photos, own, exported, strict=True) if row[1] != row[2]]
    for photo, ours, theirs in different:
        print(f"{photo}\n  rlcap:        {ours}\n  transformers: {theirs}")
    print(f"{len(photos) - len(different)} of {len(photos)} captions are the same")
    return len(different) <= 0.05 * len(photos)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(0 if main(sys.argv[1], sys.argv[2:]) else 1)
