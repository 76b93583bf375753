"""`rlcap train`, `rlcap tune` and `rlcap experiment`."""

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
    "--dashboard", is_flag=True, help="Serve TensorBoard and Ray's dashboard on loopback meanwhile."
)


@click.command(cls=Command)
@_settings
@_data
@click.option("--out", required=True, metavar="RUN", help="The run's folder.")
@_dashboard
def train(settings: tuple[str, ...], out: str, **options: Any) -> None:
    """Train one schedule. The same command again resumes.

    CONFIG is a YAML file, or one of vlm, quick, flickr8k, coco and paper. Without it, the recipe
    follows the dataset's encoder. KEY=VALUE changes a setting, as in schedule.adversarial_epochs=5.
    """
    config, overrides = _read_settings(settings, None)
    from rlcap.api import training

    _show(training.train(config, out=out, overrides=overrides, **options), out)


@click.command(cls=Command)
@_settings
@_data
@click.option(
    "--out", metavar="RUN", help="The search's folder.  [default: runs/CONFIG, or runs/DATA]"
)
@address_option
@_dashboard
def tune(settings: tuple[str, ...], out: str | None, **options: Any) -> None:
    """Search schedules with Ray Tune. The same command again resumes.

    CONFIG is a YAML file with a search block, or one of vlm, quick, flickr8k, coco and paper.
    Without it, the recipe and the space follow the encoder of --data, and without that too it is
    quick. KEY=VALUE changes a setting, and takes it out of the search.
    """
    config, overrides = _read_settings(settings, None)
    from rlcap.api import training

    out = out or f"runs/{Path(config or options['data'] or 'quick').stem}"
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
    help="The epochs of G after which both arms are scored.",
)
def experiment(settings: tuple[str, ...], data: str | None, out: str, epochs: str) -> None:
    """Run the paper's experiment: more likelihood training against the GAN.

    CONFIG is paper unless another is given. The same command again resumes.
    """
    config, overrides = _read_settings(settings, "paper")
    if not all(count.strip().isdecimal() for count in epochs.split(",")):
        raise UserError(f"Give --epochs as whole numbers, such as 10,25,50, not {epochs}.")
    from rlcap.api import paper_experiment
    from rlcap.report.terminal import print_experiment

    marks = list(map(int, epochs.split(",")))
    result = paper_experiment.experiment(
        config, out=out, data=data, overrides=overrides, epochs=marks
    )
    print_experiment(result, out)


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


def _show(result: dict[str, Any], out: str) -> None:
    from rlcap.report.terminal import print_result

    print_result(result, out)
