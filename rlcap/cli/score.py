"""`rlcap score`, and the score table that `rlcap eval` also prints."""

import gc
import json
from pathlib import Path
from typing import Any

import click

from rlcap.cli.command import Command, column_options, json_option
from rlcap.runtime.errors import UserError
from rlcap.storage.files import write_output

_FILE = click.Path(path_type=Path)
_DIVERSITY = {
    "vocabulary": "{:,} different tokens",
    "distinct": "{:.1%} of captions",
    "novel": "{:.1%} of captions are not in the training set",
    "mean_length": "{:.1f} tokens",
    "broken": "{:.1%} of captions stop mid-phrase",
}


@click.command(cls=Command)
@click.argument("results", type=_FILE)
@click.argument("references", type=_FILE)
@click.option(
    "--unit",
    type=click.Choice(["word", "character"]),
    help="What a token is.  [default: character for text without spaces, otherwise word]",
)
@click.option(
    "--training-captions",
    type=_FILE,
    help="The training set's captions, to report the share of results not found in it.",
)
@click.option(
    "--baseline", type=_FILE, help="Another system's results, to compare with by a paired test."
)
@click.option(
    "--resamples",
    type=click.IntRange(0, 1_000_000),
    default=1000,
    show_default=True,
    help="The number of resamples for the intervals and the paired test. 0 omits the intervals.",
)
@click.option(
    "--per-image",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write each image's scores to this JSON file.",
)
@click.option(
    "--official", is_flag=True, help="Run pycocoevalcap itself and add METEOR. Needs Java."
)
@click.option("--images", metavar="DIR", help="The references' photos, if they are elsewhere.")
@column_options
@json_option
def score(
    results: Path, references: Path, per_image: Path | None, as_json: bool, **options: Any
) -> None:
    """Score any system's captions.

    RESULTS is in COCO's format, or is what `rlcap caption` wrote. REFERENCES is in COCO's format,
    or is any source or dataset of `rlcap prepare`. The metrics are pycocoevalcap's.
    """
    from rlcap.metrics import scoring

    inputs = [results, references, options["baseline"], options["training_captions"]]
    if (
        per_image
        and per_image.exists()
        and any(per_image.samefile(path) for path in inputs if path and path.exists())
    ):
        raise UserError(f"--per-image would overwrite the input {per_image}. Name another file.")
    gc.disable()  # scoring makes no reference cycles, and collection would take a fifth of the time
    try:
        scores = scoring.score(results, references, per_image=per_image is not None, **options)
    finally:
        gc.enable()
    if per_image is not None:
        write_output(per_image, json.dumps(scores.pop("per_image"), indent=1) + "\n")
    print_scores(scores, as_json)


def print_scores(scores: dict[str, Any], as_json: bool) -> None:
    """Prints what `rlcap.score` returns, as JSON or as a table."""
    click.echo(json.dumps(scores, indent=2) if as_json else "\n".join(_table(scores)))


def _table(scores: dict[str, Any]) -> list[str]:
    from rlcap.metrics.scorer import METRICS

    intervals, comparison = scores.get("intervals", {}), scores.get("comparison", {})
    header = f"{'metric':<13}score"
    if intervals:
        header += f"   {'95% interval':<16}"
    if comparison:
        header += f"   baseline   difference   {'95% interval':<18}   p"
    lines = [f"Scored {scores['images']:,} of {scores['reference_images']:,} images.", "", header]
    for name in (*METRICS, "METEOR"):
        if name not in scores:
            continue
        line = f"{name:<12}{scores[name]:6.4f}"
        if name in intervals:
            line += "   {:.4f} to {:.4f}".format(*intervals[name])
        if name in comparison:
            line += (
                "   {baseline:8.4f}   {difference:+10.4f}"
                "   {interval[0]:+.4f} to {interval[1]:+.4f}   {p_value:.3g}"
            ).format(**comparison[name])
        lines.append(line)
    lines.append("")
    lines += [
        f"{name:<12}{text.format(scores[name])}"
        for name, text in _DIVERSITY.items()
        if name in scores
    ]
    if thirds := scores.get("by_confidence"):
        lines += ["", f"{'confidence':<16}{'images':>8}   CIDEr"]
        row = "{confidence[0]:.4f} to {confidence[1]:.4f}{images:8,}  {CIDEr:6.4f}"
        lines += [row.format(**third) for third in thirds]
    return [line.rstrip() for line in lines]
