"""What every subcommand has in common."""

from typing import Any

import click

from rlcap.errors import UserError

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
unit_option = click.option(
    "--unit",
    type=click.Choice(["word", "character"]),
    default="word",
    show_default=True,
    help="What a token is. Choose character for scripts written without spaces.",
)
beam_option = click.option(
    "--beam",
    type=click.IntRange(1, 100),
    metavar="N",
    help="Beam width; 1 is greedy.  [default: the width that validated the model]",
)


class Command(click.Command):
    """Ends a user's mistake, or a file that cannot be used, with a message and exit status 2."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of stdout has left
        except (UserError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
