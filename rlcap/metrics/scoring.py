"""Scores any system's captions: the function behind `rlcap.score` and `rlcap score`."""

from collections.abc import Sequence
from typing import Any

from rlcap.data.tokenizer import Unit
from rlcap.metrics import significance
from rlcap.metrics.inputs import CaptionSet, Source, read_captions, read_results, some
from rlcap.metrics.java import require_java
from rlcap.metrics.official import official_scores
from rlcap.metrics.scorer import METRICS, Scorer, metrics_of
from rlcap.runtime.errors import UserError

__all__ = ["METRICS", "Scorer", "score"]


def score(
    results: Source,
    references: Source,
    *,
    unit: Unit = "word",
    training_captions: Source | None = None,
    baseline: Source | None = None,
    resamples: int = 1000,
    per_image: bool = False,
    official: bool = False,
) -> dict[str, Any]:
    """pycocoevalcap's metrics under its keys, with diversity figures and confidence intervals.

    Args:
        results: One caption for each image to score. Like the other sources, it is the path of a
            file in COCO's formats, the loaded value of one, or a mapping from image ids.
        references: The human captions. Images without a result are left out.
        unit: "character" for scripts written without spaces.
        training_captions: Adds `novel`. A plain list of captions will do.
        baseline: Another system's results for the same images. Adds `comparison`, a paired test.
        resamples: How many the intervals and the test rest on. 0 leaves `intervals` out.
        per_image: Adds `per_image`, a list with each image's id, caption and scores.
        official: Takes the metrics from pycocoevalcap itself and adds `METEOR`. Needs Java.
    """
    if official:
        if unit != "word":
            raise UserError("pycocoevalcap scores words only. Leave out --official or --unit.")
        require_java()
    if resamples < (0 if baseline is None else 1):
        raise UserError(f"Cannot resample {resamples} times. Ask for 1000 resamples, say.")
    truth = read_captions(references, "references")
    ours = read_results(results, "results", truth)
    theirs = None if baseline is None else _read_baseline(baseline, ours, truth)
    # A fixed order makes the resampling independent of the files'. Length first sorts numbers.
    images = sorted(ours.images, key=lambda image: (len(image), image))
    captions = [ours.images[image][0] for image in images]
    groups = [truth.images[image] for image in images]

    scorer = Scorer(groups, unit, _texts(training_captions))
    measured = scorer.measure(captions)
    scores: dict[str, Any] = measured.summary()
    columns = dict(zip(METRICS, metrics_of(measured.statistics).T.tolist(), strict=True))
    if official:
        for name, figures in official_scores(captions, groups).items():
            scores[name], columns[name] = figures
    scores |= {"images": len(images), "reference_images": len(truth.images)}
    if resamples:
        scores["intervals"] = significance.intervals(measured.statistics, resamples)
    if theirs is not None:
        other = scorer.measure([theirs.images[image][0] for image in images])
        scores["comparison"] = significance.compare(
            measured.statistics, other.statistics, resamples
        )
    if per_image:
        columns = {"image_id": [ours.ids[image] for image in images], "caption": captions} | columns
        rows = zip(*columns.values(), strict=True)
        scores["per_image"] = [dict(zip(columns, row, strict=True)) for row in rows]
    return scores


def _read_baseline(source: Source, results: CaptionSet, references: CaptionSet) -> CaptionSet:
    baseline = read_results(source, "baseline", references)
    if unpaired := sorted(results.images.keys() ^ baseline.images.keys()):
        raise UserError(
            f"A paired test needs the same images in {results.name} and {baseline.name}, but only "
            f"one of them has {some(unpaired)}. Keep the images that both have."
        )
    return baseline


def _texts(source: Source | None) -> Sequence[str] | None:
    if source is None:
        return None
    if isinstance(source, list | tuple) and all(isinstance(item, str) for item in source):
        return source
    return read_captions(source, "training captions").all_captions()
