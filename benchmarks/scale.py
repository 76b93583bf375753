"""A dataset of COCO's size against a tenth of it, with made-up captions and features."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.bench import Bench, Size
from benchmarks.commands import ends_of, rlcap
from rlcap.data.store import write_dataset
from rlcap.storage.folder import Folder
from rlcap.storage.formats import DATASET

_IMAGES, _HELD_OUT, _WORDS = 123_000, 1000, 9500
_SHORT_EPOCHS = (
    "schedule.epoch_images=1280",
    "schedule.generator_pretrain_epochs=3",
    "schedule.discriminator_pretrain_epochs=0",
    "schedule.adversarial_epochs=3",  # the last one's time includes saving the models
    "validation.images=100",
    "min_count=1",
)


def scale(bench: Bench, size: Size) -> dict[str, float]:
    """The `ratio` of a batch's time on the tenth to that on the whole is 1 if epochs are linear.

    `startup_seconds` is the time to the end of the first short epoch, less a later one's.
    """
    (_, small, small_rounds), (startup, large, rounds) = map(_train, (_IMAGES // 10, _IMAGES))
    return {
        "ratio": small / large,
        "adversarial_ratio": small_rounds / rounds,
        "startup_seconds": startup,
    }


def _train(images: int) -> tuple[float, float, float]:
    with TemporaryDirectory() as scratch:
        write_made_up(Path(scratch, "data"), images)
        lines = rlcap(
            "train", "--data", f"{scratch}/data", "--out", f"{scratch}/run", *_SHORT_EPOCHS
        )
    likelihood, adversarial = ends_of("pre-train G", lines), ends_of("adversarial", lines)
    epoch = (likelihood[2] - likelihood[0]) / 2
    return likelihood[0] - epoch, epoch, adversarial[1] - adversarial[0]


def write_made_up(path: Path, images: int) -> None:
    """Five captions an image, of Zipf's words, with features of DINOv2's size."""
    rng, frequencies = np.random.default_rng(0), 1 / np.arange(1, _WORDS + 1)
    lengths = rng.integers(7, 15, 5 * images)
    spelled = np.array([f"w{word}" for word in range(_WORDS)], object)
    words = spelled[rng.choice(_WORDS, lengths.sum(), p=frequencies / frequencies.sum())]
    captions = [" ".join(caption) for caption in np.split(words, lengths.cumsum()[:-1])]
    names = list(map(str, range(images)))
    columns = dict.fromkeys(("id", "path"), names) | {
        "digest": [hashlib.sha256(name.encode()).hexdigest() for name in names],
        "references": [captions[5 * image : 5 * image + 5] for image in range(images)],
        "split": ["train"] * (images - _HELD_OUT) + ["val"] * _HELD_OUT,
    }
    vectors, grids = (
        np.resize(rng.standard_normal((97, *shape)).astype(np.float16), (images, *shape))
        for shape in ((768,), (36, 384))
    )
    with (folder := Folder.at(path)).claim(DATASET):
        write_dataset(folder, columns, vectors, grids, "made up", "word")
