"""The learners of a task classifier. scikit-learn fits them, and only arrays are stored, never a pickle.

Each `fit` also returns out-of-fold scores of the training rows, on which the learners' weights are fitted.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

_NUM_TREES, _MAX_LEAVES, _MAX_ROWS_PER_TREE = 128, 512, 6000
_ABSENT_CLASS_LOGIT, _TARGET_LOGIT = -30.0, 5.0
_PROBABILITY_FLOOR = 1e-3  # so that one confident error does not determine a learner's weight


def _compute_floored_log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities + _PROBABILITY_FLOOR)


@dataclass
class LinearModel:
    """`weights` is `[columns, outputs]` and `biases` is `[outputs]`."""

    weights: np.ndarray
    biases: np.ndarray

    @property
    def has_absent_classes(self) -> bool:
        """Whether some class had no training example."""
        return bool((self.biases == _ABSENT_CLASS_LOGIT).any())

    def predict_probabilities(self, rows: Any) -> np.ndarray:
        return softmax(rows @ self.weights + self.biases, axis=1)

    def compute_scores(self, rows: Any) -> np.ndarray:
        return _compute_floored_log(self.predict_probabilities(rows))

    @staticmethod
    def fit(
        learn: Callable[[Any, np.ndarray], "LinearModel"], rows: Any, classes: np.ndarray, folds: np.ndarray
    ) -> tuple["LinearModel", np.ndarray]:
        """Return the model that `learn` fits to all rows, and out-of-fold scores for the rows with `folds >= 0`."""
        model = learn(rows, classes)
        out_of_fold_scores = np.zeros((len(classes), len(model.biases)))
        for fold in np.unique(folds[folds >= 0]):
            out_of_fold_scores[folds == fold] = learn(rows[folds != fold], classes[folds != fold]).compute_scores(
                rows[folds == fold]
            )
        return model, out_of_fold_scores

    @staticmethod
    def fit_logistic(rows: Any, classes: np.ndarray, num_classes: int, inverse_penalty: float) -> "LinearModel":
        """Fit a logistic regression. `inverse_penalty` is scikit-learn's C."""
        from sklearn.linear_model import LogisticRegression

        return _fit_estimator(LogisticRegression(C=inverse_penalty, max_iter=60, tol=3e-4), rows, classes, num_classes)

    @staticmethod
    def fit_svm(rows: Any, classes: np.ndarray, num_classes: int, inverse_penalty: float) -> "LinearModel":
        """Fit a one-versus-rest linear SVM. The softmax of its margins ranks the classes, but is not calibrated."""
        from sklearn.svm import LinearSVC

        return _fit_estimator(LinearSVC(C=inverse_penalty, tol=1e-3, random_state=0), rows, classes, num_classes)

    @staticmethod
    def fit_least_squares(rows: Any, classes: np.ndarray, num_classes: int) -> "LinearModel":
        return fit_ridge(rows, _TARGET_LOGIT * np.eye(num_classes, dtype=np.float32)[classes], penalty=1.0)


def _fit_estimator(estimator: Any, rows: Any, classes: np.ndarray, num_classes: int) -> LinearModel:
    """Fit a linear scikit-learn `estimator`, and give the classes that `classes` lacks a very low logit."""
    from sklearn.exceptions import ConvergenceWarning

    linear = LinearModel(np.zeros((rows.shape[1], num_classes), np.float32), np.zeros(num_classes, np.float32))
    present_classes = np.unique(classes)
    linear.biases[np.setdiff1d(np.arange(num_classes), present_classes)] = _ABSENT_CLASS_LOGIT
    if len(present_classes) > 1 and abs(rows).sum():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            estimator.fit(rows, classes)
        fitted_classes = present_classes[-len(estimator.coef_) :]  # of two classes, the first has a logit of 0
        linear.weights[:, fitted_classes], linear.biases[fitted_classes] = estimator.coef_.T, estimator.intercept_
    return linear


def fit_ridge(rows: Any, values: np.ndarray, penalty: float) -> LinearModel:
    from sklearn.linear_model import Ridge

    if not abs(rows).sum():
        return LinearModel(
            np.zeros((rows.shape[1], values.shape[1]), np.float32), values.mean(axis=0, dtype=np.float32)
        )
    fitted = Ridge(penalty, max_iter=50, tol=1e-3).fit(rows, values)
    weights = fitted.coef_.reshape(values.shape[1], -1).T
    return LinearModel(np.ascontiguousarray(weights, np.float32), np.float32(fitted.intercept_).reshape(-1))


@dataclass
class Forest:
    """Extremely randomized trees that each vote for a class. Arrays are `[trees, nodes]`; a leaf is its own child."""

    columns: np.ndarray
    thresholds: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray
    votes: np.ndarray

    def compute_scores(self, rows: np.ndarray, num_classes: int, voters: np.ndarray | None = None) -> np.ndarray:
        """Return log-probabilities, `[rows, classes]`. `voters`, `[rows, trees]`, masks the trees for each row."""
        trees, row_indices = np.arange(len(self.votes)), np.arange(len(rows))[:, None]
        nodes = np.zeros((len(rows), len(trees)), np.int64)
        for _ in range(self.votes.shape[1]):
            goes_left = rows[row_indices, self.columns[trees, nodes]] <= self.thresholds[trees, nodes]
            nodes, previous_nodes = np.where(goes_left, self.lefts[trees, nodes], self.rights[trees, nodes]), nodes
            if (nodes == previous_nodes).all():
                break
        vote_counts = np.full((len(rows), num_classes), 1 / num_classes)
        np.add.at(vote_counts, (row_indices, self.votes[trees, nodes]), 1 if voters is None else voters)
        return _compute_floored_log(vote_counts / vote_counts.sum(axis=1, keepdims=True))

    @staticmethod
    def fit(rows: np.ndarray, classes: np.ndarray, num_classes: int, seed: int) -> tuple["Forest", np.ndarray]:
        from sklearn.ensemble import ExtraTreesClassifier

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            fitted = ExtraTreesClassifier(
                _NUM_TREES,
                min_samples_leaf=3,
                max_features=0.3,
                max_leaf_nodes=_MAX_LEAVES,
                bootstrap=True,
                max_samples=min(len(rows), _MAX_ROWS_PER_TREE),
                random_state=seed,
            ).fit(rows, classes)
        trees = [estimator.tree_ for estimator in fitted.estimators_]
        shape = (len(trees), max(tree.node_count for tree in trees))
        forest = Forest(*(np.zeros(shape, dtype) for dtype in (np.int16, np.float32, np.int16, np.int16, np.int16)))
        out_of_bag = np.ones((len(rows), len(trees)))
        for tree_index, (tree, sampled_rows) in enumerate(zip(trees, fitted.estimators_samples_, strict=True)):
            nodes, is_leaf = np.arange(tree.node_count), tree.children_left < 0
            forest.columns[tree_index, nodes], forest.thresholds[tree_index, nodes] = (
                tree.feature.clip(0),
                tree.threshold,
            )
            forest.lefts[tree_index, nodes] = np.where(is_leaf, nodes, tree.children_left)
            forest.rights[tree_index, nodes] = np.where(is_leaf, nodes, tree.children_right)
            forest.votes[tree_index, nodes] = fitted.classes_[tree.value[:, 0].argmax(axis=1)]
            out_of_bag[sampled_rows, tree_index] = 0
        return forest, forest.compute_scores(rows, num_classes, out_of_bag)
