"""Options and error handling that the subcommands share."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from rlcap.runtime.errors import UserError
from rlcap.runtime.interrupts import interruptible
from rlcap.runtime.printable import printable
from rlcap.runtime.process import exit_without_freeing, skip_collection_during_imports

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
    "--method": (
        click.Choice(["consensus", "rerank", "beam", "sample"]),
        "[default: the model's own]",
    ),
    "--beam": (click.IntRange(1, 100), "Search with this width; 1 is greedy."),
    "--temperature": (float, "Sample, with the logits divided by this."),
    "--top-k": (int, "Sample from only this many of the most likely words."),
    "--top-p": (float, "Sample from the most likely words, up to this total probability."),
    "--seed": (int, "Sample, with this seed.  [default: 0]"),
    "--candidates": (int, "Choose by consensus among this many captions."),
    "--samples": (int, "Choose by consensus with this many samples."),
    "--min-length": (int, "Fewest words in a caption."),
    "--max-length": (int, "Most words in a caption."),
    "--length-bonus": (float, "Favours longer captions above 0.  [default: the model's own]"),
    "--max-characters": (int, "Most characters in a caption.  [default: the model's own]"),
}


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--caption-column",
        "caption_columns",
        multiple=True,
        metavar="NAME",
        help="Its column of captions. May be repeated.",
    )(command)
    text = "The column of photos, in a table of human captions."
    return click.option("--image-column", metavar="NAME", help=text)(command)


def decoding_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--ban",
        multiple=True,
        metavar="PHRASE",
        help="Keep this out of every caption, besides the model's own bans. May be repeated.",
    )(command)
    for name, (kind, text) in reversed(_DECODING.items()):
        command = click.option(name, type=kind, help=text)(command)
    return command


class _PrintableErrors(click.Command):
    """click's own error messages repeat the arguments, which may contain escape codes."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _printable_usage_errors():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _printable_usage_errors():
            return super().invoke(ctx)


class Group(_PrintableErrors, click.Group):
    """The `rlcap` command itself."""


class Command(_PrintableErrors):
    """Turns a `UserError` or an `OSError` into a message and exit status 2."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with interruptible():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits quietly when stdout's reader has closed the pipe
        except (UserError, OSError) as error:
            click.echo(printable(f"Error: {error}", keep="\n"), err=True)
            ctx.exit(2)
        except Exception:
            sys.excepthook = _print_traceback
            raise


def run_as_program(command: click.Command, name: str | None = None) -> None:
    """Runs a command that has the process to itself, and exits."""
    skip_collection_during_imports()
    with exit_without_freeing():
        command(prog_name=name)


@contextmanager
def _printable_usage_errors() -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        message = error.format_message()
        if (escaped := printable(message, keep="\n")) != message:
            raise click.UsageError(escaped, error.ctx) from None
        raise


def _print_traceback(_type: object, error: BaseException, _traceback: object) -> None:
    """An unexpected error, such as one from `reward.function`, may also quote a caption."""
    text = "".join(traceback.format_exception(error))
    click.echo(printable(text, keep="\n"), err=True, nl=False)
