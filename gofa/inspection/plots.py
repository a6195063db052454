"""The report's charts. Each is drawn from the metrics alone, so that `--json` holds all that they show."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gofa.inspection.svg import BLUE, GREEN, GREY, INK, ORANGE, WIDTH, format_label, render_svg

Rows = Sequence[dict[str, Any]]
MAX_CLASSES = 20
CURVES_PER_ROW = 3
_TITLES = {"accuracy": "Accuracy", "rmse": "RMSE", "answer_loss": "Loss of the true answer (nats)"}
_PAIRS = {
    "linked": ("linked", BLUE),
    "same_subgraph": ("unlinked, in one subgraph", GREEN),
    "different_subgraphs": ("in different subgraphs", GREY),
}
_CONDITIONS = {
    "backbone_without_text": ("plain backbone, without the text", GREY, "--"),
    "other_memory": ("from another text's memory", ORANGE, "-"),
    "own_memory": ("from its own memory", BLUE, "-"),
    "backbone_with_text": ("plain backbone, after the text", GREEN, "--"),
}


def _create_panels(count: int, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height))
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _find_metrics(rows: Rows) -> list[str]:
    return [metric for metric in _TITLES if all(metric in row for row in rows)]


def _compute_error_bars(rows: Rows, metric: str) -> np.ndarray | None:
    if metric == "answer_loss" and "loss_change" in rows[0]:
        return np.array([change["high"] - change["mean"] if (change := row["loss_change"]) else np.nan for row in rows])
    if metric != "accuracy":
        return None
    return np.abs([[row[f"accuracy_{end}"] - row["accuracy"] for row in rows] for end in ("low", "high")])


def _label_metric(axes: Axes, metric: str) -> None:
    axes.set_title(_TITLES[metric])
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _add_legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)


@render_svg
def plot_structure(rows: Rows) -> Figure:
    metrics = _find_metrics(rows)
    figure, panels = _create_panels(len(metrics))
    by_hops, controls = ([row for row in rows if (row["hops"] is None) == is_control] for is_control in (False, True))
    positions = [*range(len(by_hops)), *(len(by_hops) + 0.2 + 1.1 * index for index in range(len(controls)))]
    for axes, metric in zip(panels, metrics, strict=True):
        axes.axhline(by_hops[-1][metric], color=BLUE, linewidth=0.8, linestyle=":")
        for group, x_values, form, color in (
            (by_hops, positions[: len(by_hops)], "o-", BLUE),
            (controls, positions[len(by_hops) :], "D", ORANGE),
        ):
            if group:
                values = [row[metric] for row in group]
                axes.errorbar(
                    x_values,
                    values,
                    _compute_error_bars(group, metric),
                    fmt=form,
                    color=color,
                    elinewidth=0.8,
                    capsize=3,
                )
        axes.set_xticks(positions, [row["variant"].replace(" ", "\n" if row["hops"] is None else " ") for row in rows])
        axes.margins(0.1, 0.12)
        _label_metric(axes, metric)
    return figure


@render_svg
def plot_degrees(rows: Rows) -> Figure:
    metrics = _find_metrics([row[side] for row in rows for side in ("with_graph", "alone")])
    figure, panels = _create_panels(len(metrics), 2.9)
    bins = ["-".join(map(str, dict.fromkeys((row["lowest"], row["highest"])))) for row in rows]
    names = [f"{name}\nn={row['alone']['questions']}" for name, row in zip(bins, rows, strict=True)]
    for axes, metric in zip(panels, metrics, strict=True):
        for side, name, shift, color in (
            ("alone", "without graph", -0.19, GREY),
            ("with_graph", "with graph", 0.19, BLUE),
        ):
            sides = [row[side] for row in rows]
            heights, errors = [result[metric] for result in sides], _compute_error_bars(sides, metric)
            whiskers = {"elinewidth": 0.7, "ecolor": INK}
            axes.bar(
                np.arange(len(rows)) + shift, heights, 0.36, yerr=errors, color=color, label=name, error_kw=whiskers
            )
        axes.set_xticks(range(len(rows)), names)
        axes.set_xlabel("degree")
        _label_metric(axes, metric)
    _add_legend(figure, panels[0])
    return figure


@render_svg
def plot_classes(class_metrics: dict[str, Any]) -> Figure:
    """The most frequent classes. A prediction of any other class goes in one last column."""
    results = {row["class"]: row for row in class_metrics["results"]}
    frequent = sorted(results, key=lambda name: -results[name]["alone"]["questions"])[:MAX_CLASSES]
    cells = [cell for cell in class_metrics["confusion"] if cell["truth"] in frequent]
    other_predictions = Counter(cell["predicted"] for cell in cells if cell["predicted"] not in frequent)
    columns = [*frequent, *(name for name, _ in other_predictions.most_common(MAX_CLASSES - len(frequent)))]
    counts = np.zeros((len(frequent), len(columns) + 1), int)
    for cell in cells:
        column = columns.index(cell["predicted"]) if cell["predicted"] in columns else -1
        counts[frequent.index(cell["truth"]), column] += cell["count"]
    counts = counts if counts[:, -1].any() else counts[:, :-1]

    figure = Figure((WIDTH, 1.9 + 0.3 * len(frequent)))
    bars, matrix = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    positions = np.arange(len(frequent))
    for side, name, shift, color in (("alone", "without graph", -0.19, GREY), ("with_graph", "with graph", 0.19, BLUE)):
        bars.barh(positions + shift, [results[c][side]["accuracy"] for c in frequent], 0.36, color=color, label=name)
    bars.set_yticks(
        positions, [f"{format_label(name, 28)} ({total})" for name, total in zip(frequent, counts.sum(1), strict=True)]
    )
    bars.set(title="Accuracy by true class", xlim=(0, 1), ylim=(len(frequent) - 0.5, -0.5))
    bars.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    bars.grid(False)
    bars.grid(True, axis="x")
    shares = counts / counts.sum(1, keepdims=True)
    corners = (np.arange(size + 1) - 0.5 for size in reversed(counts.shape))
    matrix.grid(False)
    matrix.pcolormesh(*corners, shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=1)
    for row, column in np.argwhere(counts):
        color = "white" if shares[row, column] > 0.55 else INK
        matrix.text(column, row, counts[row, column], ha="center", va="center", color=color)
    names = [*(format_label(name, 20) for name in columns), "(any other)"][: counts.shape[1]]
    matrix.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    matrix.set_title("Confusion with the graph: predicted class")
    _add_legend(figure, bars)
    return figure


@render_svg
def plot_layers(gates: Rows, similarity: Rows) -> Figure:
    figure, (gate_axes, *panels) = _create_panels(3, 3.1)
    numbers = np.array([row["layer"] for row in gates])
    for gate, shift, color in (("attention", -0.19, BLUE), ("feed_forward", 0.19, GREY)):
        gate_axes.bar(numbers + shift, [row[gate] for row in gates], 0.36, color=color, label=gate.replace("_", "-"))
    gate_axes.axhline(0, color=INK, linewidth=0.6)
    gate_axes.set(title="Gates (tanh)", xticks=numbers, xlabel="graph layer")
    gate_axes.margins(y=0.25)
    gate_axes.legend(ncols=2, loc="upper left")
    titles = {"raw": "Cosine between two nodes' memories", "centred": "The same, less the mean memory"}
    for axes, (form, title) in zip(panels, titles.items(), strict=True):
        for kind in similarity[0][form]:
            name, color = _PAIRS[kind]
            axes.plot([row[form][kind] for row in similarity], "o-", color=color, label=name)
        axes.set_xticks(range(len(similarity)), ["input", *map(str, numbers)])
        axes.set(title=title, xlabel="after graph layer")
    if similarity[0]["raw"]:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower right", ncols=3)
    return figure


@render_svg
def plot_compression(rows: Rows) -> Figure:
    figure, (losses, gain) = _create_panels(2, 3.1)
    for condition, (name, color, dashes) in _CONDITIONS.items():
        losses.plot([row[condition] for row in rows], marker="o", linestyle=dashes, color=color, label=name)
    losses.set(title="Loss of the text (nats a token)", ylim=(0, 1.1 * losses.get_ylim()[1]))
    gain.bar(range(len(rows)), [row["other_memory"] - row["own_memory"] for row in rows], 0.5, color=BLUE)
    gain.axhline(0, color=INK, linewidth=0.6)
    gain.set_title("Saved by its own memory (nats a token)")
    gain.set_ylim(top=max(1, gain.get_ylim()[1]))
    for axes in (losses, gain):
        axes.set_xticks(range(len(rows)), [str(row["tokens"]) for row in rows])
        axes.set_xlabel("text length in tokens")
    _add_legend(figure, losses)
    return figure


def group_curves(curves: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each panel's lines by name. A validation set `NAME/TASK` goes with the training loss of its task."""
    training, panels = curves["training"], dict[str, dict[str, Any]]()
    tasks = {name.removeprefix("loss/"): points for name, points in training.items() if name.startswith("loss/")}
    if len(tasks) != 1 and "loss" in training:
        panels["Loss: all tasks"] = {"training": training["loss"]}
    panels |= {f"Loss: {task}": {"training": points} for task, points in tasks.items()}
    for name, points in curves["validation"].items():
        held_out, _, metric = name.rpartition("/")
        source, _, task = held_out.rpartition("/")
        if metric in ("loss", "accuracy", "rmse"):
            lines = panels.setdefault(f"{_TITLES.get(metric, 'Loss')}: {task}", {})
            lines[f"validation, {source}" if source else "validation"] = points
    for name, title in (("learning_rate", "Learning rate"), ("grad_norm", "Gradient norm")):
        if name in training:
            panels[title] = {"training": training[name]}
    return panels


@render_svg
def plot_training(curves: dict[str, Any]) -> Figure:
    panels = group_curves(curves)
    num_columns = 2 if len(panels) == CURVES_PER_ROW + 1 else CURVES_PER_ROW
    num_rows = max(1, -(-len(panels) // num_columns))
    figure = Figure((WIDTH, 2.3 * num_rows))
    for index, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(num_rows, num_columns, index)
        for number, (name, points) in enumerate(lines.items(), "training" not in lines):
            form = "-" if name == "training" and len(points) > 1 else "o-"
            axes.plot(
                *np.array(points, float).T, form, color=f"C{number}", label=format_label(name, 32), markersize=3.5
            )
        axes.set(title=format_label(title, 36), xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if list(lines) != ["training"]:
            axes.legend()
    return figure
