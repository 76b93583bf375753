"""`rlcap eval`."""

from typing import Any

import click

from rlcap.cli.command import Command, decoding_options, json_option
from rlcap.cli.score import print_scores


@click.command("eval", cls=Command)
@click.argument("model")
@click.option(
    "--data", required=True, metavar="DATA", help="A folder from `rlcap prepare`, or a source."
)
@click.option("--split", default="test", show_default=True, help="train, val or test.")
@click.option(
    "--baseline", metavar="MODEL", help="Another model, to compare with by a paired test."
)
@click.option("--confidence", is_flag=True, help="Also give CIDEr for each third by confidence.")
@decoding_options
@click.option(
    "--results",
    type=click.Path(dir_okay=False, writable=True),
    help="Also write the captions to this file, in COCO's result format.",
)
@json_option
def evaluate(model: str, data: str, as_json: bool, **options: Any) -> None:
    """Score a model on a split of a dataset, without the photos that it was trained on."""
    from rlcap.api import evaluation
    from rlcap.runtime.memory import keep_freed_memory

    keep_freed_memory()
    print_scores(evaluation.evaluate(model, data, **options), as_json)
