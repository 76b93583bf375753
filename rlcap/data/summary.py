"""What a prepared dataset holds, in figures and in words."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from rlcap.data.store import SPLITS, Dataset
from rlcap.data.tokenizer import tokenize
from rlcap.data.vocabulary import SPECIAL_WORDS


def summarise(dataset: Dataset) -> dict[str, Any]:
    """The vocabulary is the default one, and the lengths are those of the training captions."""
    splits = Counter(dataset.table["split"].to_pylist())
    vocabulary = dataset.vocabulary()
    tokens, starts, _ = dataset.training_tokens()
    lengths = np.diff(starts)
    captions = list(chain.from_iterable(dataset.column("references", dataset.rows("val"))))
    words = list(chain.from_iterable(tokenize(captions, dataset.unit)))
    known = set(vocabulary.words)
    return {
        "images": len(dataset.table),
        "captions": len(dataset.table["references"].flatten()),
        "splits": {split: splits[split] for split in SPLITS if split in splits},
        "encoder": dataset.encoder,
        "unit": dataset.unit,
        "vocabulary": len(vocabulary) - len(SPECIAL_WORDS),
        "unknown_rate": {
            "train": int((tokens >= len(vocabulary)).sum()) / max(len(tokens), 1),
            "val": sum(word not in known for word in words) / max(len(words), 1),
        },
        "lengths": {
            "mean": float(lengths.mean()),
            "p95": int(np.percentile(lengths, 95, method="higher")),
            "max": int(lengths.max()),
        },
        "path": str(dataset.folder),
        "fingerprint": dataset.fingerprint,
    }


def describe(summary: dict[str, Any]) -> str:
    """What `prepare` returned, for a person."""
    splits = ", ".join(f"{count:,} {split}" for split, count in summary["splits"].items())
    unknown, lengths, units = summary["unknown_rate"], summary["lengths"], f"{summary['unit']}s"
    rows = {
        "Dataset": summary["path"],
        "Photos": f"{summary['images']:,} ({splits})",
        "Captions": f"{summary['captions']:,}",
        "Skipped": f"photos: {summary['skipped_images']:,}, "
        f"captions: {summary['skipped_captions']:,}",
        "Encoder": f"{summary['encoder']} ({summary['encoded']:,} encoded now)",
        "Vocabulary": f"{summary['vocabulary']:,} {units}",
        "Unknown": f"{unknown['train']:.1%} of {units} in train, {unknown['val']:.1%} in val",
        "Lengths": f"mean {lengths['mean']:.1f} {units}, 95% up to {lengths['p95']}, "
        f"longest {lengths['max']}",
    }
    return "\n".join(f"{label:<12}{value}" for label, value in rows.items())
