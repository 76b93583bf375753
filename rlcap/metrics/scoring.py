"""Scores any system's captions: the function behind `rlcap.score` and `rlcap score`."""

import logging
from collections.abc import Sequence
from itertools import chain
from os import PathLike
from typing import Any

from rlcap.data.markers import strip_markers
from rlcap.data.tokenizer import Unit
from rlcap.data.units import choose_unit
from rlcap.metrics import significance
from rlcap.metrics.caption_sets import CaptionSet
from rlcap.metrics.inputs import Source, format_ids, read_references, read_results
from rlcap.metrics.java import require_java
from rlcap.metrics.official import official_scores
from rlcap.metrics.scorer import METRICS, Scorer, metrics_of
from rlcap.runtime.errors import UserError

__all__ = ["METRICS", "Scorer", "score"]

MAX_REFERENCES = 10_000  # for one image
# METEOR's input pads every image to the largest number of references.
MAX_OFFICIAL_REFERENCES = 100

logger = logging.getLogger(__name__)


def score(
    results: Source,
    references: Source,
    *,
    unit: Unit | None = None,
    training_captions: Source | None = None,
    baseline: Source | None = None,
    resamples: int = 1000,
    per_image: bool = False,
    official: bool = False,
    images: str | PathLike[str] | None = None,
    image_column: str | None = None,
    caption_columns: str | Sequence[str] = (),
) -> dict[str, Any]:
    """pycocoevalcap's metrics under its keys, with diversity figures and confidence intervals.

    Args:
        results: One caption for each image to score. Like the other sources, it is the path of a
            file in COCO's formats, the loaded value of one, or a mapping from image ids. It may
            also be what `rlcap caption` writes.
        references: The human captions, also as any source of `prepare`. Images without a result
            are left out.
        unit: "word" or "character". By default it is chosen from the results and references.
        training_captions: Adds `novel`. It can also be a plain list of captions.
        baseline: Another system's results for the same images. Adds `comparison`, a paired test.
        resamples: The number of resamples for the intervals and the test. 0 omits `intervals`.
        per_image: Adds `per_image`, a list with each image's id, caption and scores.
        official: Takes the metrics from pycocoevalcap itself and adds `METEOR`. Needs Java.
        images, image_column, caption_columns: How to read the references, as in `prepare`.
    """
    if official:
        if unit == "character":
            raise UserError("pycocoevalcap scores words only. Leave out --official or --unit.")
        require_java()
    if resamples < (0 if baseline is None else 1):
        raise UserError(f"Cannot resample {resamples} times. Use 1 or more, such as 1000.")
    reference_set = read_references(references, "references", images, image_column, caption_columns)
    result_set = read_results(results, "results", reference_set)
    systems = [result_set]
    if baseline is not None:
        systems.append(_read_baseline(baseline, result_set, reference_set))
    scored = _images_to_score(result_set, reference_set)
    groups = [reference_set.images[image] for image in scored]
    _check_reference_counts(scored, groups, reference_set.name, official)
    candidates = [[system.images[image][0] for image in scored] for system in systems]
    unit = _resolve_unit(unit, [*candidates, list(chain.from_iterable(groups))], official)

    scorer = Scorer(groups, unit, _read_training_captions(training_captions))
    measured = scorer.measure(candidates[0])
    scores: dict[str, Any] = measured.summary()
    columns = dict(zip(METRICS, metrics_of(measured.statistics).T.tolist(), strict=True))
    if official:
        for name, figures in official_scores(candidates[0], groups).items():
            scores[name], columns[name] = figures
    scores |= {"images": len(scored), "reference_images": len(reference_set.images), "unit": unit}
    scores |= _report_cleaning(reference_set, systems)
    if resamples:
        scores["intervals"] = significance.intervals(measured.statistics, resamples)
    if baseline is not None:
        baseline_statistics = scorer.measure(candidates[1]).statistics
        scores["comparison"] = significance.compare(
            measured.statistics, baseline_statistics, resamples
        )
    if per_image:
        ids = [result_set.ids[image] for image in scored]
        columns = {"image_id": ids, "caption": candidates[0]} | columns
        rows = zip(*columns.values(), strict=True)
        scores["per_image"] = [dict(zip(columns, row, strict=True)) for row in rows]
    return scores


def _read_baseline(source: Source, results: CaptionSet, references: CaptionSet) -> CaptionSet:
    baseline = read_results(source, "baseline", references)
    if unpaired := sorted(results.images.keys() ^ baseline.images.keys()):
        raise UserError(
            f"A paired test needs the same images in {results.name} and {baseline.name}, but only "
            f"one of them has {format_ids(unpaired)}. Keep the images that both have."
        )
    return baseline


def _read_training_captions(source: Source | None) -> Sequence[str] | None:
    if source is None:
        return None
    if isinstance(source, list | tuple) and all(isinstance(item, str) for item in source):
        return list(map(strip_markers, source))
    if isinstance(source, list | tuple) and all(isinstance(item, list | tuple) for item in source):
        source = dict(enumerate(source))
    return read_references(source, "training captions").all_captions()


def _images_to_score(results: CaptionSet, references: CaptionSet) -> list[str]:
    """Sorted, so that resampling does not depend on the order in the files."""
    if skipped := [image for image in results.images if image not in references.images]:
        logger.warning(
            "Left out the images whose references are all flagged: %s.", format_ids(skipped)
        )
    images = results.images.keys() & references.images.keys()
    return sorted(images, key=lambda image: (len(image), image))  # numeric order for numbers


def _check_reference_counts(
    images: list[str], groups: list[list[str]], name: str, official: bool
) -> None:
    limit = MAX_OFFICIAL_REFERENCES if official else MAX_REFERENCES
    for image, group in zip(images, groups, strict=True):
        if len(group) > limit:
            raise UserError(
                f"In {name}, image {format_ids([image])} has {len(group):,} references. The limit "
                f"{'with --official ' if official else ''}is {limit:,}. Check the image ids."
            )


def _resolve_unit(unit: Unit | None, caption_sets: list[list[str]], official: bool) -> Unit:
    """The unit that was asked for, or else the one that suits the text."""
    if unit == "character" or choose_unit(*caption_sets) == "word":
        return "word" if unit is None else unit
    cause = "The results or the references do not separate their words with spaces"
    if unit is not None:
        logger.warning("%s, so few words can match. Try --unit character.", cause)
        return unit
    if official:
        raise UserError(
            f"{cause}, and pycocoevalcap scores words only. Leave out --official, or add "
            "--unit word to score them as they are."
        )
    logger.warning("%s, so characters are scored. Use --unit to choose yourself.", cause)
    return "character"


def _report_cleaning(references: CaptionSet, systems: list[CaptionSet]) -> dict[str, int]:
    """Logs what was removed from the input, and returns the counts that are not zero."""
    counts = {}
    if flagged := len(references.flagged):
        counts["flagged_references"] = flagged
        logger.warning("References left out as is_rejected or is_precanned: %s.", f"{flagged:,}")
    if unmatched := systems[0].unmatched:
        counts["results_without_references"] = len(unmatched)
        logger.warning("Photos left out for having no references: %s.", format_ids(unmatched))
    if marked := sum(captions.marked for captions in [references, *systems]):
        counts["captions_with_markers"] = marked
        logger.warning("Captions whose start or end markers were removed: %s.", f"{marked:,}")
    return counts
