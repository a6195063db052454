"""Formatting a report as a table for the terminal."""

from collections.abc import Callable
from typing import Any

Result = dict[str, Any]


def _make_percent_formatter(key: str) -> Callable[[Result], str]:
    return lambda result: f"{100 * result[key]:.1f}" if key in result else ""


def _make_number_formatter(key: str, form: str = ".3f") -> Callable[[Result], str]:
    return lambda result: f"{result[key]:{form}}" if key in result else ""


def _format_interval(result: Result) -> str:
    return f"{100 * result['accuracy_low']:.1f}-{100 * result['accuracy_high']:.1f}" if "accuracy" in result else ""


_SET_COLUMNS: dict[str, Callable[[Result], str]] = {
    "data": lambda result: result["data"],
    "task": lambda result: f"{result['task']}, {result['ways']}-way" if result["ways"] else result["task"],
    "samples": lambda result: f"{result['samples']} of {result['available']} {result['split']}",
    "skipped": lambda result: str(result["skipped"] or ""),
}
_COLUMNS = _SET_COLUMNS | {
    "system": lambda result: result["system"],
    "known labels": lambda result: result.get("known_labels", ""),
    "on only": lambda result: result.get("subset", ""),
    "accuracy %": lambda result: "" if "hits_at_1" in result else _make_percent_formatter("accuracy")(result),
    "hits@1 %": _make_percent_formatter("hits_at_1"),
    "95% interval": _format_interval,
    "F1 %": _make_percent_formatter("f1"),
    "right %": _make_percent_formatter("right"),
    "wrong %": _make_percent_formatter("wrong"),
    "declined %": _make_percent_formatter("declined"),
    "micro-F1 %": _make_percent_formatter("micro_f1"),
    "macro-F1 %": _make_percent_formatter("macro_f1"),
    "balanced %": _make_percent_formatter("balanced_accuracy"),
    "AUC": _make_number_formatter("auc"),
    "perplexity": _make_number_formatter("perplexity", ".2f"),
    "RMSE": _make_number_formatter("rmse"),
    "RMSE of mean": _make_number_formatter("rmse_of_mean"),
    "MAE": _make_number_formatter("mae"),
    "R2": _make_number_formatter("r2"),
    "unparsed": _make_number_formatter("unparsed", "d"),
    "shortened": _make_number_formatter("shortened", "d"),
    "published": lambda result: ", ".join(f"{who} {value:g}" for who, value in result.get("published", {}).items()),
}


def _mark_subsets(results: list[Result]) -> list[Result]:
    """A set's rows start with the model's, which covers all its samples."""
    marked, num_samples = [], 0
    for result in results:
        num_samples = result["samples"] if result["system"] == "gofa" else num_samples
        marked.append(result | {"subset": f"{result['samples']} samples" if result["samples"] < num_samples else ""})
    return marked


def _format_verdicts(results: list[Result]) -> list[str]:
    lines = []
    for result in results:
        name = f"{result['data']}, {result['task']}"
        if weights := result.get("route_weights"):
            lines.append(
                f"{name}: Ensemble weights: classifier {weights['match']:.2g}, decoder {weights['decoder']:.2g}."
            )
        lines += [
            f"{name}: {result[key]['sentence']}" for key in ("versus_best", "versus_best_zero_shot") if key in result
        ]
    return ["", *lines] if lines else []


def _format_caveats(results: list[Result], max_length: int) -> list[str]:
    lines = []
    for result in (result for result in results if result["system"] == "gofa"):
        name = f"{result['data']}, {result['task']}"
        if result.get("leak"):
            lines.append(f"{name}: not a clean score, since {result['leak']}.")
        if count := result.get("answer_in_prompt"):
            lines.append(
                f"{name}: the prompt holds the answer in {count:,} questions, as evidence that task code computed. "
                "To score the network without it, pass --method decoder."
            )
        if count := result.get("cut_texts"):
            lines.append(f"{name}: {count:,} texts in {result['samples']:,} samples were cut to {max_length} tokens.")
    return ["", *lines] if lines else []


def format_report(report: dict[str, Any]) -> str:
    results = _mark_subsets(report["results"])
    columns = []
    for title, cell in _COLUMNS.items():
        is_per_set = title in (*_SET_COLUMNS, "published")
        cells = ["" if is_per_set and result["system"] != "gofa" else cell(result) for result in results]
        if any(cells):
            width = max(map(len, [title, *cells]))
            columns.append([text.ljust(width) for text in (title, "-" * width, *cells)])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    lines += _format_verdicts(results)
    if leaking := dict.fromkeys(result["data"] for result in results if result["protocol"] == "paper"):
        lines += [
            "",
            f"For comparison only: the paper's protocol, which shows held-out links, on {', '.join(leaking)}.",
        ]
    lines += _format_caveats(results, report["protocol"]["max_length"])
    if notes := dict.fromkeys(f"{result['data']}: {note}" for result in results for note in result.get("notes", [])):
        lines += ["", *notes]
    if report["folder"]:
        lines += ["", f"Predictions and the whole protocol are in {report['folder']}"]
    return "\n".join(lines)
