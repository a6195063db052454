"""A run directory of format version 1 has no record, but its run.json says how it was trained."""

from pathlib import Path

import pytest

from gofa import Gofa, GofaError
from gofa.evaluation.recipe import EvalRecipe, EvalSource
from gofa.evaluation.sets import open_sets
from gofa.recipes import load_recipe
from gofa.training.loop import Trainer
from gofa.training.recipe import Recipe


def test_record_migrated_from_run_gives_settings_and_detects_leak(expected):
    assert Gofa.from_pretrained("model").record == []
    resumed_model = Trainer(load_recipe(Recipe, Path("pretrain.yaml")), "pretrain").model
    for model in (Gofa.from_pretrained("stopped-pretrain"), resumed_model):
        (evaluation_set,) = open_sets(EvalRecipe([EvalSource("papers", "completion")]), model.record)
        assert (evaluation_set.settings["hops"], evaluation_set.leak) == (2, None)
        with pytest.raises(GofaError, match="saw test links in its pretrain run"):
            open_sets(EvalRecipe([EvalSource("papers", "link")]), model.record)
    tuned = Gofa.from_pretrained("stopped-finetune/checkpoints/step-000002")
    assert tuned.ask("papers", about="paper-20").settings["hops"] == 1
