import csv
import json
import re
from pathlib import Path

import pytest

from tests.manual import ROOT, read_sections, run_examples

TUTORIALS = {
    "current": (ROOT / "docs/tutorial.md").read_text(),
    "0.2.0": read_sections(ROOT / "tests/released/examples_0_2_0.md")["tutorial"],
}


@pytest.mark.slow
@pytest.mark.parametrize("release", TUTORIALS)
def test_tutorial_as_written_predicts_labels(gofa_command, tmp_path, monkeypatch, release):
    monkeypatch.chdir(tmp_path)
    outputs = run_examples(TUTORIALS[release], gofa_command, variables := {})

    assert re.search(r"2 of 2 test +gofa +[a-z]* +100.0", outputs["fit"]) and " tfidf " in outputs["fit"]
    for rows in (csv.DictReader(Path("predictions.csv").read_text().splitlines()), variables["rows"]):
        assert {row["id"]: row["prediction"] for row in rows} == {"draft-1": "space", "draft-2": "life"}
    assert outputs["ask"].strip() == variables["answer"] == json.loads(outputs["curl"])["answer"] == "life"
