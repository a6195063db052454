"""Three learners of one task's classes: on sentence vectors, on words, and a forest on the most frequent columns."""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np
from scipy.sparse import csr_array, hstack

from gofa.classifiers.choice_features import LABEL_FEATURE_PREFIX
from gofa.classifiers.feature_tables import FeatureTables
from gofa.classifiers.learners import Forest, LinearModel
from gofa.classifiers.queries import NODE

Arrays = dict[str, np.ndarray]

_MAX_WEIGHTS = 1_000_000
_NUM_COMMON_WORDS, _NUM_COMMON_COUNTS = 64, 96  # of each table, for the forest


@dataclass
class ColumnVocabulary:
    """For each table, the hashed columns that occur in two or more training rows, by frequency, and their IDF."""

    columns: Arrays
    idf: Arrays

    @staticmethod
    def from_tables(features: FeatureTables, num_classes: int) -> "ColumnVocabulary":
        tables, vocabulary = features.words | features.counts, ColumnVocabulary({}, {})
        for name, table in tables.items():
            columns, counts = np.unique(table.indices, return_counts=True)
            max_columns = _MAX_WEIGHTS // num_classes // (2 if name in features.words else len(tables))
            selected = np.argsort(-counts, kind="stable")[: min(max_columns, (counts > 1).sum())]
            vocabulary.columns[name] = columns[selected].astype(np.int32)
            vocabulary.idf[name] = np.log(table.shape[0] / counts[selected], dtype=np.float32) + 0.1
        return vocabulary

    def build_sparse_rows(self, features: FeatureTables) -> csr_array:
        """Return the words' TF-IDF beside the counts. Label tables are excluded: they would dominate the words."""
        parts = []
        for name in sorted(name for name in self.columns if not name.startswith(LABEL_FEATURE_PREFIX)):
            part = features.get_table(name)[:, self.columns[name]]
            if name in features.words:
                part = part.log1p() * self.idf[name]
                part = part / np.sqrt((part * part).sum(axis=1)).clip(1e-12)[:, None]
            else:
                part.data = np.sign(part.data) * np.sqrt(np.abs(part.data))
            parts.append(part)
        return csr_array(hstack(parts, "csr"))

    def build_dense_rows(self, features: FeatureTables) -> np.ndarray:
        parts = [np.zeros((len(features.vectors), 1), np.float32)]  # a forest needs a column
        for name in sorted(self.columns):
            top_columns = self.columns[name][: _NUM_COMMON_WORDS if name in features.words else _NUM_COMMON_COUNTS]
            parts.append(features.get_table(name)[:, top_columns].toarray())
        return np.concatenate(parts, axis=1, dtype=np.float32)


@dataclass
class LearnerEnsemble:
    vocabulary: ColumnVocabulary
    on_vectors: LinearModel
    on_words: LinearModel
    forest: Forest

    def compute_scores(self, features: FeatureTables) -> Arrays:
        """Return each learner's log-probabilities, `[queries, classes]`, by feature name."""
        return {
            "learned/vectors": self.on_vectors.compute_scores(features.vectors),
            "learned/words": self.on_words.compute_scores(self.vocabulary.build_sparse_rows(features)),
            "learned/forest": self.forest.compute_scores(
                self.vocabulary.build_dense_rows(features), len(self.on_words.biases)
            ),
        }

    @staticmethod
    def fit(
        features: FeatureTables, classes: np.ndarray, num_classes: int, folds: np.ndarray, seed: int, kind: str
    ) -> tuple["LearnerEnsemble", Arrays]:
        """Also return the out-of-fold `compute_scores` of the rows with `folds >= 0`."""
        vocabulary = ColumnVocabulary.from_tables(features, num_classes)
        logistic, ridge = (
            partial(fit_function, num_classes=num_classes)
            for fit_function in (LinearModel.fit_logistic, LinearModel.fit_least_squares)
        )
        on_vectors, vector_scores = LinearModel.fit(
            partial(logistic, inverse_penalty=1.0), features.vectors, classes, folds
        )
        fit_words = ridge if kind == NODE else partial(logistic, inverse_penalty=2.0)
        on_words, word_scores = LinearModel.fit(fit_words, vocabulary.build_sparse_rows(features), classes, folds)
        forest, forest_scores = Forest.fit(vocabulary.build_dense_rows(features), classes, num_classes, seed)
        out_of_fold_scores = {
            "learned/vectors": vector_scores,
            "learned/words": word_scores,
            "learned/forest": forest_scores,
        }
        return LearnerEnsemble(vocabulary, on_vectors, on_words, forest), out_of_fold_scores

    def to_arrays(self) -> Arrays:
        arrays = {f"columns.{name}": values for name, values in self.vocabulary.columns.items()}
        arrays |= {f"rarities.{name}": values for name, values in self.vocabulary.idf.items()}
        for part in fields(self)[1:]:
            arrays |= {f"{part.name}.{name}": values for name, values in vars(getattr(self, part.name)).items()}
        return arrays

    @staticmethod
    def from_arrays(arrays: Arrays) -> "LearnerEnsemble":
        return LearnerEnsemble(
            ColumnVocabulary(select_arrays(arrays, "columns"), select_arrays(arrays, "rarities")),
            LinearModel(**select_arrays(arrays, "on_vectors")),
            LinearModel(**select_arrays(arrays, "on_words")),
            Forest(**select_arrays(arrays, "forest")),
        )


def select_arrays(arrays: Arrays, prefix: str) -> Arrays:
    """Return the `arrays` whose names start with `prefix` and a dot, without that part."""
    return {name.partition(".")[2]: values for name, values in arrays.items() if name.partition(".")[0] == prefix}
