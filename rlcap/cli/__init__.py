"""The `rlcap` command. Each subcommand imports its work when it runs, which keeps --help quick."""

import click

from rlcap.cli import prepare, score


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rlcap")
def main() -> None:
    """Train image captioners by adversarial reinforcement learning, use them and score them."""


main.add_command(prepare.prepare)
main.add_command(score.score)
