import json
import math
from html.parser import HTMLParser
from pathlib import Path

import pytest

from gofa import Gofa, GofaConfig, GofaError, Graph
from gofa.inspection import curves, drawing, plots
from gofa.training.run_directory import METRICS_FILE, VALIDATION_FILE, RunDirectory, TrainingProgress

MARKUP = ['<script>a("&")</script>', "</svg><img src=x>", "$x^$ \\foo{", "{{ 7*7 }} --> ]]>", "_日本語 \x01😀"]


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.texts.append(data)


def create_model(**settings):
    config = GofaConfig(
        backbone="random:tiny", max_length=32, num_memory_tokens=2, **settings or {"num_graph_layers": 2}
    )
    return Gofa.create(config, dtype="float32", device="cpu")


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "model"
    create_model().save_pretrained(directory)
    return directory


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def inspect(gofa_command):
    return lambda *arguments: json.loads(gofa_command("inspect", *arguments, "--json"))


@pytest.fixture
def run():
    directory = RunDirectory(Path("run"))
    directory.path.mkdir()
    for step in range(1, 241):
        task = "node" if step % 2 else "$<b>"
        directory.log_record(
            METRICS_FILE, {"step": step, "seconds": step / 2, "loss": float(step), f"loss/{task}": 1 / step}
        )
    directory.log_record(VALIDATION_FILE, {"step": 0, "papers/node/loss": math.nan, "papers/node/accuracy": 0.25})
    directory.log_record(VALIDATION_FILE, {"step": 240, "papers/node/loss": 1.5, "papers/node/accuracy": 0.75})
    return directory


@pytest.mark.slow
def test_report_with_markup_in_graph_escapes_it(model_directory, inspect):
    nodes = [{"id": text, "text": text, "label": text, "split": "test"} for text in MARKUP]
    Graph.from_records(nodes, [{"source": MARKUP[0], "target": text, "text": text} for text in MARKUP]).save("g")
    metrics = inspect(model_directory, "g", "--about", MARKUP[0], "--nodes-per-hop", 9, "--no-instruction")
    assert {node["text"] for node in metrics["samples"][0]["nodes"]} == set(MARKUP)
    page = Page()
    assert page.tags.count("svg") == 6
    assert not {"script", "img", "image", "link"} & set(page.tags)
    assert all(address.startswith("#") for address in page.addresses)
    for text in MARKUP[1:4]:
        # The table's id and text; the drawing's node; the confusion matrix's column.
        assert [item.strip() for item in page.texts].count(text) >= 4
    assert MARKUP[0] in page.texts


@pytest.mark.parametrize(
    ("graph", "options", "task", "has_classes"),
    [
        ("facts", [], "relation", True),
        ("chat", [], "chat", False),
        ("citations", ["--task", "completion"], "completion", False),
        ("citations", ["--task", "shortest_path"], "shortest_path", False),
        ("citations", ["--hops", 0, "--limit", 1], "node", True),
    ],
)
@pytest.mark.slow
def test_report_for_each_task_has_plots(model_directory, inspect, graph, options, task, has_classes):
    metrics = inspect(model_directory, f"generated:{graph}", "--limit", 2, "--max-new-tokens", 3, *options)
    assert (metrics["data"]["task"], metrics["classes"] is not None) == (task, has_classes)
    plotted = 3 + has_classes + bool(metrics["compression"]) + len(metrics["samples"])
    assert Page().tags.count("svg") == plotted


@pytest.mark.slow
def test_report_with_no_retrieved_node_says_so(model_directory, inspect):
    nodes = [{"id": f"n{number}", "text": f"item w{number}"} for number in range(300)]
    Graph.from_records(nodes, [{"source": f"n{n}", "target": f"n{n + 1}"} for n in range(299)]).save("g")
    Path("q.csv").write_text("question,answer,split\nWhere is w7?,here,test\nWhere is Zanzibar?,there,test\n")
    metrics = inspect(model_directory, "g", "--questions", "q.csv", "--max-new-tokens", 3)
    assert metrics["structure"][0]["questions"] == 2
    assert "n7" in [node["id"] for sample in metrics["samples"] for node in sample["nodes"]]
    inspect(model_directory, "g", "--questions", "q.csv", "--max-new-tokens", 3, "--about", "question 2")
    assert "Retrieval found no node for this question" in Page().text


@pytest.mark.slow
def test_report_for_hierarchy_omits_layer_plots(inspect):
    create_model(encoder="hierarchy").save_pretrained("tree")
    metrics = inspect("tree", "generated:citations", "--limit", 2, "--no-instruction")
    assert (metrics["gates"], metrics["similarity"], metrics["model"]["reach"]) == ([], [], 2)
    assert "has no graph layers" in Page().text


def test_report_for_run_groups_curves_by_task(run, inspect):
    with (run.path / METRICS_FILE).open("a") as log:
        log.write('{"step": 241, "lo')
    result = inspect("run", "--out", "new/curves.html")["curves"]
    assert (result["steps"], result["seconds"]) == (240, 120)
    assert result["training"]["loss"][:2] == [[1.5, 1.5], [3.5, 3.5]]
    assert result["training"]["loss/node"][:2] == [[1, 1], [3, 1 / 3]]
    panels = plots.group_curves(result)
    assert list(panels) == ["Loss: all tasks", "Loss: node", "Loss: $<b>", "Accuracy: node"]
    assert panels["Loss: node"]["validation, papers"] == [[0, None], [240, 1.5]]
    assert "Loss: $<b>" in Page("new/curves.html").texts


@pytest.mark.slow
def test_report_for_unfinished_run_uses_last_checkpoint(run, inspect):
    run.write_header({"recipe": {}})
    with pytest.raises(SystemExit, match="saved no model yet"):
        inspect("run", "generated:citations")
    run.save_checkpoint(create_model().to_checkpoint(), {}, TrainingProgress(step=200))
    metrics = inspect("run", "generated:citations", "--limit", 1, "--no-instruction")
    assert metrics["name"] == "run/checkpoints/step-000200"
    assert "240 steps in 2.0 minutes" in Page().text


def test_read_curves_with_damaged_log_names_line(run):
    run.log_record(METRICS_FILE, {"loss": 1.0})
    with pytest.raises(GofaError, match="line 241 is damaged"):
        curves.read_curves(run.path)


def test_report_over_other_file_is_refused(run, inspect):
    Path("mine.html").write_text("<!doctype html><p>Mine")
    with pytest.raises(SystemExit, match="is not a report"):
        inspect("run", "--out", "mine.html")
    assert Path("mine.html").read_text() == "<!doctype html><p>Mine"
    inspect("run")
    first = Path("report.html").read_bytes()
    inspect("run")
    assert Path("report.html").read_bytes() == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-model"], "not a run's directory"),
        (["run", "--limit", 3], "--limit has no effect without a graph"),
        (["run", "--out", "run"], "is not a file"),
        (["no-backbone", "generated:citations", "--about", "paper-999"], "paper-999"),
        (["no-model", "generated:citations", "--limit", 0], "limit must be 1 or more"),
        (["no-backbone", "generated:citations", "--scoring", "generate"], "probability of each choice"),
    ],
)
def test_inspect_with_invalid_input_fails_before_loading(run, model_directory, inspect, arguments, message):
    if arguments[0] == "no-backbone":
        arguments = [model_directory, *arguments[1:], "--backbone", "no-backbone"]
    with pytest.raises(SystemExit, match=message):
        inspect(*arguments)
    assert not Path("report.html").exists()


def test_node_colors_follow_effect():
    def get_fills(*effects):
        nodes = [{"effect": effect, "is_read": True, "is_subject": True, "is_answer": False} for effect in effects]
        return [fill for fill, _ in drawing.compute_node_colors({"nodes": nodes})]

    assert get_fills(2.0, 0.0, -2.0, None) == [drawing.BLUE, "#ffffff", drawing.ORANGE, drawing.INK]
    assert get_fills(1e-5, -1e-5) == ["#ffffff", "#ffffff"]


def test_plot_classes_with_rare_classes_merges_them():
    names = [f"class {number}" for number in range(30)]
    side = {"questions": 1, "accuracy": 0.0}
    results = [{"class": name, "alone": side, "with_graph": side} for name in names]
    svg = plots.plot_classes(
        {"results": results, "confusion": [{"truth": n, "predicted": "x", "count": 1} for n in names]}
    )
    assert "class 19" in svg and "(any other)" in svg and "class 20" not in svg
