"""The report's plots. Each is an image of its own, so that a narrow page can stack them."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from rlcap.report.ranking import is_numeric
from rlcap.report.wording import long_name
from rlcap.runtime.printable import printable

History = Sequence[Mapping[str, Any]]

_INCHES = 3.4, 2.6  # about as wide as a phone, so text keeps its size there
_HELD_OUT = {"real": "C4.-", "generated": "C8.--", "mismatched": "C9.:"}
_STAGES = {"start": "C7", "pre-train G": "C0", "adversarial": "C2"}
_TRIALS = {"pruned": ("x", "0.5", 36), "done": ("o", "C0", 36), "winner": ("*", "C1", 170)}
_CURVES = (
    "val/function",
    "val/vocabulary",
    "val/distinct",
    "generator/likelihood_loss",
    "generator/reward",
    "reward/match",
    "generator/kl",
    "generator/entropy",
    "generator/clipped",
)


class Plot(NamedTuple):
    description: str
    url: str
    """A data URL of an SVG image, with dark ink on no background."""


def learning_curves(history: History, result: Mapping[str, Any]) -> list[Plot]:
    """One plot for each metric that the run has. Those of validation mark the chosen epoch."""
    scores = [f"val/{result[key]}" for key in ("metric", "base_metric") if key in result]
    recorded = {name for record in history for name in record}
    names = [name for name in dict.fromkeys([*scores, *_CURVES]) if name in recorded]
    plots = [_curve(history, name, result) for name in names]
    if "held_out/real" in recorded:
        axes = _epoch_axes("D's accuracy on validation")
        for kind, style in _HELD_OUT.items():
            axes.plot(*_points(history, f"held_out/{kind}"), style, label=kind)
        axes.set_ylim(0, 1.02)
        plots.append(_finished(axes))
    return plots


def _curve(history: History, name: str, result: Mapping[str, Any]) -> Plot:
    validated = name.startswith("val/")
    axes = _epoch_axes(name + ", by beam search" * (validated and result["decoding"] != "beam"))

    def draw(label: str, style: str, where: Mapping[str, Any], size: int = 5) -> None:
        if (points := _points(history, name, where))[0]:
            axes.plot(*points, style, label=label, markersize=size)

    for stage, colour in _STAGES.items():
        draw(stage, f"{colour}.-", {"stage": stage})
    if validated:
        draw("chosen", "C1*", {key: result["model"][key] for key in ("stage", "epoch")}, 11)
        draw("collapsed", "C3x", {"collapsed": True}, 8)
    return _finished(axes)


def compared_curves(histories: Mapping[str, History], names: Sequence[str]) -> list[Plot]:
    """One plot for each metric, and one line in it for each history."""
    plots = []
    for name in names:
        axes = _epoch_axes(name, "epoch of G")
        for label, history in histories.items():
            axes.plot(*_points(history, name), label=label)
        plots.append(_finished(axes))
    return plots


def scores_by_setting(trials: Sequence[Mapping[str, Any]], winner: int, metric: str) -> list[Plot]:
    """One plot for each searched setting, and one point in it for each trial."""
    kinds = ["winner" if trial["trial"] == winner else trial["status"] for trial in trials]
    plots = []
    for key in trials[0]["settings"]:
        axes = _axes(f"val {metric}", long_name(key))
        xs = _place_values(axes, [trial["settings"][key] for trial in trials])
        for kind, (marker, colour, size) in _TRIALS.items():
            if rows := [row for row, each in enumerate(kinds) if each == kind]:
                points = [xs[row] for row in rows], [trials[row]["score"] for row in rows]
                axes.scatter(*points, size, color=colour, marker=marker, alpha=0.8, label=kind)
        axes.margins(0.1)
        plots.append(_finished(axes))
    return plots


def _place_values(axes: Axes, values: list[Any]) -> list[float]:
    """Sets up the x axis for a setting's values, and returns their positions on it."""
    if not is_numeric(values):
        labels = list(dict.fromkeys(map(str, values)))
        # matplotlib would quote a control character in a warning, and SVG allows none.
        axes.set_xticks(range(len(labels)), list(map(printable, labels)), parse_math=False)
        if len(labels) * max(map(len, labels)) > 36:
            axes.tick_params("x", labelrotation=20, labelsize=8)
        return [labels.index(str(value)) for value in values]
    if min(values) > 0 and max(values) >= 10 * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    if len(ticks := sorted(set(values))) <= 5:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    return values


def _points(
    history: History, name: str, where: Mapping[str, Any] | None = None
) -> tuple[list[int], list[float]]:
    points = {
        epoch: record[name]
        for epoch, record in enumerate(history, 1)
        if name in record and (where or {}).items() <= record.items()
    }
    return list(points), list(points.values())


def _axes(title: str, x_label: str) -> Axes:
    axes = Figure(figsize=_INCHES, layout="constrained").add_subplot(xlabel=x_label)
    axes.set_title(title, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _epoch_axes(title: str, x_label: str = "epoch") -> Axes:
    axes = _axes(title, x_label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return axes


def _finished(axes: Axes) -> Plot:
    figure, content = cast(Figure, axes.figure), io.BytesIO()
    labels = len(axes.get_legend_handles_labels()[1])
    spacing = {"columnspacing": 0.8, "handlelength": 1.5, "handletextpad": 0.3}
    columns = 2 if labels == 4 else 3
    figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=9, **spacing)
    figure.savefig(content, format="svg", transparent=True)
    url = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
    return Plot(f"{axes.get_title()} against {axes.get_xlabel()}", url)
