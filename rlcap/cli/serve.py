"""`rlcap serve`."""

from typing import Any

import click

from rlcap.cli.command import Command, decoding_options
from rlcap.runtime.console import say
from rlcap.serving.limits import Limits

_MEGABYTE = 1_000_000


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("model")
@click.option("--host", default="127.0.0.1", help="Any but loopback needs a token in RLCAP_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65535), default=8421, help="0 takes a free one.")
@click.option(
    "--max-megabytes",
    type=click.IntRange(1),
    default=Limits.request_bytes // _MEGABYTE,
    help="The size of the largest request.",
)
@click.option(
    "--queue",
    type=click.IntRange(1),
    default=Limits.queued_photos,
    help="Most photos that wait or are being captioned.",
)
@decoding_options
@click.option("--device", help="Such as cpu or cuda:1.  [default: a GPU if there is one]")
def serve(
    model: str,
    host: str,
    port: int,
    max_megabytes: int,
    queue: int,
    device: str | None,
    **decoding: Any,
) -> None:
    """Caption photos over HTTP, and review the captions in a browser.

    MODEL is a run's model folder, or an untrained vision-language model such as smolvlm.
    The address is printed when the server is ready. POST photos to /caption as multipart files
    named "files", or open the address for the review page.
    """
    from rlcap.serving.server import Server, listen, read_token

    token = read_token()
    with listen(host, port, token) as listener:
        from rlcap.api.captioner import Captioner
        from rlcap.runtime.memory import keep_freed_memory
        from rlcap.serving.captioning import CaptionService

        keep_freed_memory()
        service = CaptionService(Captioner.load(model, device), **decoding)
        service.warm_up()
        server = Server(service, listener, Limits(max_megabytes * _MEGABYTE, queue), token)
        with server.stopping_on_signals():
            say(f"Serving {model}. Ctrl-C stops once the open requests are answered.")
            click.echo(server.url)
            server.run()
