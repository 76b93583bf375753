import json
from pathlib import Path

import click

from benchmarks.reward import reward
from benchmarks.scoring import score

BENCHMARKS = {"score": score, "reward": reward}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--data",
    envvar="RLCAP_TEST_DATA",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of real captions. Without it, they are made up.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(names: tuple[str, ...], data: Path | None, as_json: bool) -> None:
    """Run some benchmarks, or all of them."""
    results = {name: BENCHMARKS[name](data) for name in names or BENCHMARKS}
    if as_json:
        click.echo(json.dumps(results, indent=1))
        return
    for name, figures in results.items():
        click.echo(f"{name}: " + ", ".join(f"{key} {value:.3g}" for key, value in figures.items()))


if __name__ == "__main__":
    main()
