"""The summary of a prepared dataset, as a dict and as text."""

from collections import Counter
from itertools import chain
from typing import Any

import numpy as np

from rlcap.data.store import SPLITS, Dataset
from rlcap.data.tokenizer import tokenize
from rlcap.data.vocabulary import SPECIAL_WORDS
from rlcap.runtime.console import printable


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Lengths are those of the training captions, or of all captions if there is no train split."""
    splits = Counter(dataset.table["split"].to_pylist())
    references = dataset.table["references"].flatten()
    if dataset.training_size:
        lengths, vocabulary = np.diff(dataset.training_tokens()[1]), _vocabulary_figures(dataset)
    else:
        lengths = np.array([len(each) for each in tokenize(references.to_pylist(), dataset.unit)])
        vocabulary = {"vocabulary": 0, "unknown_rate": None}
    return {
        "images": len(dataset.table),
        "captions": len(references),
        "splits": {split: splits[split] for split in SPLITS if split in splits},
        "encoder": dataset.encoder,
        "unit": dataset.unit,
        **vocabulary,
        "lengths": {
            "mean": float(lengths.mean()),
            "p95": int(np.percentile(lengths, 95, method="higher")),
            "max": int(lengths.max()),
        },
        "path": str(dataset.folder),
        "fingerprint": dataset.fingerprint,
    }


def _vocabulary_figures(dataset: Dataset) -> dict[str, Any]:
    """The size of the default vocabulary, and the share of tokens that it lacks."""
    vocabulary, tokens = dataset.vocabulary(), dataset.training_tokens()[0]
    captions = list(chain.from_iterable(dataset.column("references", dataset.rows("val"))))
    words = list(chain.from_iterable(tokenize(captions, dataset.unit)))
    known = set(vocabulary.words)
    return {
        "vocabulary": len(vocabulary) - len(SPECIAL_WORDS),
        "unknown_rate": {
            "train": int((tokens >= len(vocabulary)).sum()) / max(len(tokens), 1),
            "val": sum(word not in known for word in words) / max(len(words), 1),
        },
    }


def describe(summary: dict[str, Any]) -> str:
    """The summary that `prepare` returned, as text that is safe to print on a terminal."""
    splits = ", ".join(f"{count:,} {split}" for split, count in summary["splits"].items())
    unknown, lengths, units = summary["unknown_rate"], summary["lengths"], f"{summary['unit']}s"
    flagged, marked = summary["flagged_captions"], summary["marked_captions"]
    rows = {
        "Dataset": summary["path"],
        "Photos": f"{summary['images']:,} ({splits})",
        "Captions": f"{summary['captions']:,}",
        "Skipped": f"photos: {summary['skipped_images']:,}, "
        f"captions: {summary['skipped_captions']:,}",
        "Flagged": flagged and f"{flagged:,} rejected or precanned captions, skipped",
        "Markers": marked and f"removed from {marked:,} captions",
        "Encoder": f"{summary['encoder']} ({summary['encoded']:,} encoded now)",
        "Image-text": summary["image_text_model"],
        "Vocabulary": unknown and f"{summary['vocabulary']:,} {units}",
        "Unknown": unknown
        and f"{unknown['train']:.1%} of {units} in train, {unknown['val']:.1%} in val",
        "Lengths": f"mean {lengths['mean']:.1f} {units}, 95% up to {lengths['p95']}, "
        f"longest {lengths['max']}",
    }
    return "\n".join(f"{label:<12}{printable(value)}" for label, value in rows.items() if value)
