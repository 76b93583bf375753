"""`rlcap prepare`."""

import json
from typing import Any

import click

from rlcap.cli.command import Command, address_option, column_options, json_option, unit_option


@click.command(cls=Command)
@click.argument("source")
@click.option("--out", required=True, metavar="DATA", help="The dataset's folder.")
@click.option("--images", metavar="DIR", help="The photos' folder, if it is not with the captions.")
@click.option(
    "--encoder",
    metavar="NAME",
    help="smolvlm or another vision-language model, for the pre-trained generator. siglip2, "
    "dinov2, vgg16 or any timm name, for the LSTM. Either may be a folder.  [default: smolvlm, or "
    "an existing dataset's own]",
)
@click.option(
    "--uncaptioned",
    metavar="DIR",
    help="A folder of photos without captions, for the generator to practise on.",
)
@click.option(
    "--image-text-model",
    metavar="NAME",
    help="The SigLIP model that judges whether a caption matches its photo, or none.  [default: "
    "siglip2 for a vision-language model from the hub]",
)
@unit_option
@column_options
@click.option("--split-column", metavar="NAME", help="Its column of train, val and test.")
@click.option(
    "--subset",
    type=click.IntRange(min=1),
    nargs=2,
    metavar="TRAIN VAL",
    help="Keep only so many training and validation photos. The paper's COCO is 32000 8000.",
)
@click.option(
    "--max-skipped",
    type=click.IntRange(min=0),
    metavar="N",
    help="Stop if more photos than this are missing or broken.  [default: 10, or 2%]",
)
@address_option
@json_option
def prepare(source: str, out: str, as_json: bool, **options: Any) -> None:
    """Build a dataset from photos and their captions.

    SOURCE is a folder, a caption file, or a name: scenes (drawn by rlcap), flickr8k or coco
    (downloaded). The same command again resumes, and encodes only new or changed photos.
    """
    from rlcap.api import preparation
    from rlcap.data.summary import describe
    from rlcap.runtime.memory import keep_freed_memory

    keep_freed_memory()
    summary = preparation.prepare(source, out, **options)
    click.echo(json.dumps(summary) if as_json else describe(summary))
