"""The report's plots, as data URLs of SVG images."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlcap.report.ranking import is_numeric
from rlcap.report.wording import long_name
from rlcap.runtime.printable import printable

History = Sequence[Mapping[str, Any]]

_HELD_OUT = ("real", "generated", "mismatched")


def learning_curves(history: History, metric: str) -> str:
    """One panel for each metric that the run has, and one line in it for each stage."""
    names = [f"val/{metric}", "val/vocabulary", "val/distinct"]
    names += ["generator/likelihood_loss", "generator/reward", "held_out/real"]
    names = [name for name in names if any(name in record for record in history)]
    stages = list(dict.fromkeys(record["stage"] for record in history))
    figure, lines = _figure(len(names), 3), {}
    for name, axes in zip(names, _panels(figure, len(names), 3, "epoch"), strict=True):
        if name.startswith("held_out/"):
            axes.set_title("D's accuracy on validation")
            for kind, style in zip(_HELD_OUT, ("-", "--", ":"), strict=True):
                axes.plot(*_points(history, f"held_out/{kind}"), style, color="0.25", label=kind)
            axes.set_ylim(0, 1.02)
            axes.legend(frameon=False, ncols=3, loc="lower center", fontsize=8, columnspacing=1)
            continue
        axes.set_title(name)
        for colour, stage in enumerate(stages):
            if (points := _points(history, name, stage))[0]:
                (lines[stage],) = axes.plot(*points, f"C{colour}.-")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    return _svg(figure)


def compared_curves(histories: Mapping[str, History], names: Sequence[str]) -> str:
    """One panel for each metric, and one line in it for each history."""
    figure = _figure(len(names), 3)
    for name, axes in zip(names, _panels(figure, len(names), 3, "epoch of G"), strict=True):
        axes.set_title(name)
        lines = [axes.plot(*_points(history, name))[0] for history in histories.values()]
    figure.legend(lines, histories, loc="outside upper center", ncols=4, frameon=False)
    return _svg(figure)


def scores_by_setting(trials: Sequence[Mapping[str, Any]], winner: int, metric: str) -> str:
    """One panel for each searched setting, and one point in it for each trial."""
    keys = list(trials[0]["settings"])
    figure, marks = _figure(len(keys), 3), {}
    styles = {"pruned": ("x", "0.55"), "done": ("o", "C0"), "winner": ("*", "C1")}
    kinds = ["winner" if trial["trial"] == winner else trial["status"] for trial in trials]
    for key, axes in zip(keys, _panels(figure, len(keys), 3), strict=True):
        xs = [trial["settings"][key] for trial in trials]
        if not is_numeric(xs):
            labels = list(dict.fromkeys(map(str, xs)))
            xs = [labels.index(str(value)) for value in xs]
            # matplotlib would quote a control character in a warning, and SVG allows none.
            axes.set_xticks(range(len(labels)), list(map(printable, labels)), parse_math=False)
        else:
            if min(xs) > 0 and max(xs) > 20 * min(xs):
                axes.set_xscale("log")
            if len(ticks := sorted(set(xs))) <= 6:
                axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        for kind, (marker, colour) in styles.items():
            rows = [row for row, each in enumerate(kinds) if each == kind]
            if rows:
                points = [xs[row] for row in rows], [trials[row]["score"] for row in rows]
                size = 170 if kind == "winner" else 36
                marks[kind] = axes.scatter(*points, size, color=colour, marker=marker, alpha=0.8)
        axes.set(xlabel=long_name(key), ylabel=f"val {metric}")
        axes.margins(0.1)
    figure.legend(marks.values(), marks, loc="outside upper center", ncols=3, frameon=False)
    return _svg(figure)


def _points(history: History, name: str, stage: str | None = None) -> tuple[list[int], list[float]]:
    points = {
        epoch: record[name]
        for epoch, record in enumerate(history, 1)
        if name in record and stage in (None, record["stage"])
    }
    return list(points), list(points.values())


def _figure(panels: int, columns: int) -> Figure:
    return Figure(figsize=(11, 0.3 + 2.6 * math.ceil(panels / columns)), layout="constrained")


def _panels(figure: Figure, count: int, columns: int, x_label: str = "") -> Iterator[Axes]:
    for index in range(1, count + 1):
        axes = figure.add_subplot(math.ceil(count / columns), columns, index, xlabel=x_label)
        axes.spines[["top", "right"]].set_visible(False)
        if x_label:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        yield axes


def _svg(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
