import json
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click

# Each is a function of that name in this module, which is imported only if it runs.
_MODULES = {
    "vlm_finetune": "vlm",
    "vlm_policy": "vlm",
    "vlm_beam": "vlm",
    "vlm_encode": "vlm",
    "vlm_caption": "vlm",
    "vlm_rerank": "vlm",
    "rollouts": "kernels",
    "pretrain": "kernels",
    "policy_step": "kernels",
    "beam": "kernels",
    "consensus": "kernels",
    "encode": "encoding",
    "ray": "actors",
    "vlm_run": "vlm",
    "vlm_memory": "vlm",
    "vlm_commands": "vlm_commands",
    "reward": "kernels",
    "score": "scoring",
    "startup": "startup",
    "scale": "scale",
    "search": "search",
    "pruning": "pruning",
    "traffic": "traffic",
    "memory": "memory",
    "serve": "serving",
    "soak": "serving",
}
_WITH_SIZES = list(_MODULES)[:12]
_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_MODULES)))
@click.option(
    "--data",
    envvar="RLCAP_TEST_DATA",
    type=_FOLDER,
    help="The folder of real photos and captions. Without it, they are made up.",
)
@click.option("--prepared", type=_FOLDER, help="A dataset to use in place of Flickr8k.")
@click.option("--base", default="smolvlm", help="For vlm_*: a SmolVLM model, by name or folder.")
@click.option("--model", help="For serve and soak: the model.  [default: a briefly trained LSTM]")
@click.option("--photos", type=_FOLDER, help="For serve and soak: the photos to send.")
@click.option("--requests", type=click.IntRange(16), help="For serve and soak: how many to send.")
@click.option("--sizes", is_flag=True, help="Also time other vocabularies, batches and float32.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
def main(
    names: tuple[str, ...],
    data: Path | None,
    prepared: Path | None,
    base: str,
    sizes: bool,
    as_json: bool,
    **workload: Any,
) -> None:
    """Run some benchmarks, or all of them. A ratio above 1 is in rlcap's favour."""
    from benchmarks.bench import Bench, Size, other_sizes
    from rlcap.runtime.memory import keep_freed_memory

    keep_freed_memory()  # for the baselines too
    lstm_bench, vlm_bench, results = Bench(data, prepared), None, dict[str, Any]()
    for name in names or _MODULES:
        module, bench = import_module(f"benchmarks.{_MODULES[name]}"), lstm_bench
        benchmark = getattr(module, name)
        if _MODULES[name] == "serving":
            benchmark = partial(benchmark, **workload)
        elif name.startswith("vlm"):
            bench = vlm_bench = vlm_bench or module.VLMBench(data, base)
        results[name] = benchmark(bench, Size(whole=True))
        _show(name, results[name], as_json)
        for label, size in other_sizes(name).items() if sizes and name in _WITH_SIZES else ():
            figures = results[name].setdefault("sizes", {})[label] = benchmark(bench, size)
            _show(f"{name}, {label}", figures, as_json)
    if as_json:
        click.echo(json.dumps(results, indent=1))


def _show(name: str, figures: dict[str, float], as_progress: bool) -> None:
    click.echo(f"{name}: " + ", ".join(f"{k} {v:.3g}" for k, v in figures.items()), err=as_progress)


if __name__ == "__main__":
    main()
