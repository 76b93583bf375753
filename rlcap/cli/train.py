"""`rlcap train`, `rlcap tune` and `rlcap experiment`."""

import os
from pathlib import Path
from typing import Any

import click

from rlcap.cli.command import Command, address_option
from rlcap.runtime.errors import UserError

_settings = click.argument("settings", nargs=-1, metavar="[CONFIG] [KEY=VALUE]...")
_data = click.option(
    "--data", metavar="DATA", help="A folder from `rlcap prepare`, in place of the config's source."
)
_dashboard = click.option(
    "--dashboard", is_flag=True, help="Serve TensorBoard and Ray's dashboard on loopback."
)


@click.command(cls=Command)
@_settings
@_data
@click.option("--out", required=True, metavar="RUN", help="The run's folder.")
@_dashboard
def train(settings: tuple[str, ...], out: str, **options: Any) -> None:
    """Train with one schedule. Repeat the command to resume.

    CONFIG is a YAML file, or one of vlm, quick, flickr8k, coco and paper. Without it, the recipe
    follows the dataset's encoder. KEY=VALUE changes a setting, as in schedule.adversarial_epochs=5.
    """
    config, overrides = _read_settings(settings, None)
    _use_huge_pages()
    from rlcap.api import training

    _show(training.train(config, out=out, overrides=overrides, **options), out)


@click.command(cls=Command)
@_settings
@_data
@click.option(
    "--out",
    metavar="RUN",
    help="The search's folder.  [default: CONFIG or DATA, in $RLCAP_RUNS or else in runs/]",
)
@address_option
@_dashboard
def tune(settings: tuple[str, ...], out: str | None, **options: Any) -> None:
    """Search for the best schedule with Ray Tune. Repeat the command to resume.

    CONFIG is a YAML file with a search block, or one of vlm, quick, flickr8k, coco and paper.
    Without CONFIG, the recipe and the search space are chosen to fit the encoder of --data. With
    neither, it runs quick. KEY=VALUE fixes a setting, and takes it out of the search.

    It uses the cluster on the head of one from `ray up`, under `ray job submit`, or if RAY_ADDRESS
    is set. With --address local, it uses only this machine.
    """
    config, overrides = _read_settings(settings, None)
    out = out or _default_out(config, options["data"])
    _use_huge_pages()
    from rlcap.api import training

    _show(training.search(config, out=out, overrides=overrides, **options), out)


@click.command(cls=Command)
@_settings
@_data
@click.option("--out", required=True, metavar="DIR", help="The experiment's folder.")
@click.option(
    "--epochs",
    default="10,25,50,75,100",
    show_default=True,
    metavar="N,N...",
    help="The generator epochs after which both arms are scored.",
)
def experiment(settings: tuple[str, ...], data: str | None, out: str, epochs: str) -> None:
    """Run the paper's experiment: compare more likelihood training with the GAN.

    CONFIG is paper unless another is given. Repeat the command to resume.
    """
    config, overrides = _read_settings(settings, "paper")
    if not all(count.strip().isdecimal() for count in epochs.split(",")):
        raise UserError(f"Give --epochs as whole numbers, such as 10,25,50, not {epochs}.")
    _use_huge_pages()
    from rlcap.api import paper_experiment
    from rlcap.report.terminal import print_experiment

    counts = list(map(int, epochs.split(",")))
    result = paper_experiment.experiment(
        config, out=out, data=data, overrides=overrides, epochs=counts
    )
    print_experiment(result, out)


def _use_huge_pages() -> None:
    from rlcap.runtime.memory import use_huge_pages

    use_huge_pages()


def _read_settings(
    arguments: tuple[str, ...], default: str | None
) -> tuple[str | None, dict[str, Any]]:
    """The config and its overrides, checked before the slow imports."""
    from rlcap.config.files import is_file, load_config, parse_overrides

    configs = [each for each in arguments if "=" not in each or is_file(each)]
    if len(configs) > 1:
        raise UserError(f"Give one config and then key=value pairs, not {' and '.join(configs)}.")
    config = configs[0] if configs else default
    overrides = parse_overrides(each for each in arguments if each not in configs)
    load_config(config, overrides)
    return config, overrides


def _default_out(config: str | None, data: str | None) -> str:
    from rlcap.storage.folder import below

    if config or not data:
        name = Path(config or "quick").stem
    else:
        name = Path(data.partition("?")[0]).absolute().name  # a URL may end in options
    return below(os.environ.get("RLCAP_RUNS") or "runs", name)


def _show(result: dict[str, Any], out: str) -> None:
    from rlcap.report.terminal import print_result

    print_result(result, out)
