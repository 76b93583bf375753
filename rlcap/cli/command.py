"""What every subcommand has in common."""

import signal
from collections.abc import Callable
from typing import Any

import click

from rlcap.runtime.errors import UserError

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
address_option = click.option(
    "--address", metavar="ADDR", help="A Ray cluster to join, such as auto."
)
unit_option = click.option(
    "--unit",
    type=click.Choice(["word", "character"]),
    default="word",
    show_default=True,
    help="What a token is. Choose character for scripts written without spaces.",
)
_DECODING = {
    "--method": (click.Choice(["consensus", "beam", "sample"]), "[default: the model's own]"),
    "--beam": (click.IntRange(1, 100), "Search with this width; 1 is greedy."),
    "--temperature": (float, "Sample, with the logits divided by this."),
    "--top-k": (int, "Sample from only so many of the likeliest words."),
    "--top-p": (float, "Sample from the likeliest words that hold this much probability."),
    "--seed": (int, "Sample, with this seed.  [default: 0]"),
    "--min-length": (int, "Fewest words in a caption."),
    "--max-length": (int, "Most words in a caption."),
    "--length-bonus": (float, "Favours longer captions above 0.  [default: the model's own]"),
}


def decoding_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, (kind, text) in reversed(_DECODING.items()):
        command = click.option(name, type=kind, help=text)(command)
    return command


class Command(click.Command):
    """Ends a user's mistake, or a file that cannot be used, with a message and exit status 2."""

    def invoke(self, ctx: click.Context) -> Any:
        # Ends as after Ctrl-C, with its locks released and no process left behind.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of stdout has left
        except (UserError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        finally:
            signal.signal(signal.SIGTERM, before)
