"""The `rlcap` command. Each subcommand imports its work when it runs, which keeps --help quick."""

import click

from rlcap.cli import caption, evaluate, export, prepare, report, score, serve, train
from rlcap.cli.command import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rlcap")
def main() -> None:
    """Train image captioners by adversarial reinforcement learning, use them and score them."""


for command in (
    prepare.prepare,
    train.train,
    train.tune,
    train.experiment,
    caption.caption,
    evaluate.evaluate,
    score.score,
    serve.serve,
    export.export,
    report.report,
    report.dashboard,
):
    main.add_command(command)
