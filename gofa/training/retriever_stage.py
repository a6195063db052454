"""The stage that trains a model's retriever on the recipe's questions, before the network's first step."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gofa.api.gofa import Gofa
from gofa.checkpoints import hub
from gofa.data.hashing import hash_value
from gofa.data.ordering import Interleaving, get_shuffled_index
from gofa.errors import GofaError
from gofa.retrieval.result import RetrieverExample
from gofa.retrieval.retriever import Retriever
from gofa.tasks.mixture import Mixture
from gofa.tasks.sampler import Sampler
from gofa.training.recipe import Recipe, RetrieverSettings
from gofa.training.retriever_calibration import tune_config
from gofa.training.retriever_trainer import STAGE, RetrieverTrainer

QUESTIONS_PER_STEP, MAX_STEPS, MAX_EPOCHS = 32, 384, 32
MAX_TIME_FRACTION = 0.5  # of the recipe's max_minutes
_NUM_PROBED_ROOTS, _NUM_VALIDATION_EXAMPLES, _NUM_VOCABULARY_EXAMPLES = 32, 256, 640


def load_initial_retriever(model: Gofa, settings: RetrieverSettings) -> None:
    """Give `model` the retriever of `settings.init_from`, if set, together with that checkpoint's training record."""
    if settings.init_from is None:
        return
    checkpoint = hub.fetch_checkpoint(settings.init_from, None, None, None)
    if checkpoint.retriever is None:
        raise GofaError(f"retriever.init_from is {settings.init_from}, which has no retriever")
    if (encoder_name := checkpoint.retriever.encoder.name) != model.config.sentence_encoder:
        raise GofaError(f"the retriever of {settings.init_from} needs model.sentence_encoder: {encoder_name}")
    model.retriever = checkpoint.retriever
    model.record = [*(entry for entry in checkpoint.record if entry not in model.record), *model.record]


def _draw_example(sampler: Sampler, position: int) -> RetrieverExample | None:
    root_number = get_shuffled_index(position, len(sampler.roots), sampler.seed)
    rng = np.random.default_rng((int(hash_value(sampler.seed), 16), position))
    return sampler.roots.build_retriever_example(root_number, rng)


def _draw_first_examples(sampler: Sampler, count: int) -> list[RetrieverExample]:
    return list(filter(None, (_draw_example(sampler, position) for position in range(min(count, len(sampler.roots))))))


def select_retriever_samplers(mixture: Mixture, settings: RetrieverSettings) -> list[Sampler]:
    """Return the samplers with questions that train the retriever. Raises `GofaError` if `settings` have no effect."""
    samplers = [sampler for sampler in mixture.samplers if sampler.source.weight]
    samplers = [sampler for sampler in samplers if _draw_first_examples(sampler, _NUM_PROBED_ROOTS)]
    if not samplers and (settings.max_steps or settings.learning_rate != RetrieverSettings.learning_rate):
        raise GofaError(
            "the settings under retriever have no effect: it learns only in a model with a sentence encoder, "
            "from questions without choices or from the task path_questions"
        )
    return samplers if settings.max_steps != 0 else []


def train_retriever(model: Gofa, recipe: Recipe, samplers: list[Sampler]) -> Retriever:
    """Return a trained copy of `model.retriever`, from a resumable run in a subdirectory. Call it on every rank."""
    assert model.retriever is not None
    interleaving = Interleaving([sampler.source.weight for sampler in samplers])
    protocols = [sampler.protocol for sampler in samplers]

    def get_example(number: int) -> RetrieverExample | None:
        source_index, position = interleaving(number)
        return _draw_example(samplers[source_index], position)

    validation_count = _NUM_VALIDATION_EXAMPLES // len(samplers) if recipe.validation_samples else 0
    validation_examples = []
    for sampler in (sampler for sampler in samplers if sampler.split != "all"):
        validation_sampler = sampler.create_task_sampler(sampler.tasks[0], "val", "held out")
        validation_examples += _draw_first_examples(validation_sampler, validation_count)
    epoch_limit_steps = math.ceil(MAX_EPOCHS * sum(len(sampler.roots) for sampler in samplers) / QUESTIONS_PER_STEP)
    settings: dict[str, Any] = {
        "max_steps": recipe.retriever.max_steps or min(MAX_STEPS, epoch_limit_steps),
        "max_minutes": recipe.max_minutes and MAX_TIME_FRACTION * recipe.max_minutes,
        "learning_rate": recipe.retriever.learning_rate,
        "seed": recipe.seed,
    }
    run_name = f"{STAGE}-{hash_value([settings, protocols, model.retriever.fingerprint])[:8]}"
    stage_recipe = Recipe(
        data=[], model={"backbone": model.config.backbone}, output_dir=str(Path(recipe.output_dir, run_name)),
        samples_per_step=QUESTIONS_PER_STEP, warmup_steps=min(10, settings["max_steps"] // 2), final_rate_fraction=0.02,
        validate_every=0, keep_checkpoints=1, **settings,
    )  # fmt: skip
    trainer = RetrieverTrainer(
        stage_recipe, model.retriever, get_example, protocols, validation_examples, model.to_checkpoint()
    )
    trainer.run()
    retriever = trainer.trained_retriever
    count = min(_NUM_VOCABULARY_EXAMPLES, QUESTIONS_PER_STEP * settings["max_steps"]) // len(samplers)
    training_examples = [example for sampler in samplers for example in _draw_first_examples(sampler, count)]
    tune_config(retriever, training_examples, validation_examples)
    return retriever
