"""The stage that fits a model's classifiers and label regressors. It needs no backbone."""

from gofa.api.gofa import Gofa
from gofa.classifiers.choice_scorer import ChoiceScorer
from gofa.distributed import run_on_main_rank
from gofa.tasks.classifier_examples import collect_choice_examples, collect_label_examples
from gofa.tasks.mixture import Mixture


def fit_classifiers(model: Gofa, mixture: Mixture) -> None:
    """Fit `model.choice_scorer`, if there is one, to the training sources of `mixture`. Call it on every rank."""
    if (scorer := model.choice_scorer) is None:
        return
    samplers = [sampler for sampler in mixture.samplers if sampler.source.weight]

    def fit_scorer() -> ChoiceScorer:
        fitted = scorer.fit_classifiers([*map(collect_choice_examples, samplers)], mixture.seed)
        return fitted.fit_regressors([*map(collect_label_examples, samplers)], mixture.seed)

    model.choice_scorer = run_on_main_rank(fit_scorer)
