"""The stored spellings of texts: finding a question's names in the tables, whatever their case and accents."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from gofa.query.schema import GraphSchema
from gofa.query.tables import Column

_MAX_VALUE_BYTES = 200
_MAX_NAME_TOKENS = 12
_MAX_SUGGESTION_CANDIDATES = 200_000
# Chinese, Japanese and Thai put no spaces between words, so each of their characters is a token.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_FUNCTION_WORDS = frozenset(
    re.findall(r"\w+", "a all an and are as at be by do for i in is it me no of on or s the to")
)


@dataclass(frozen=True)
class ValueMatch:
    """`value`, as `columns` store it, is named by the tokens `start` to `end` of a question."""

    value: str
    columns: tuple[Column, ...]
    start: int
    end: int


def normalize_texts(texts: pa.Array) -> pa.Array:
    """Lowercase `texts`, strip their accents, and separate their tokens by single spaces."""
    texts = pc.utf8_lower(texts)
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"[\x{300}-\x{36f}]", "")
        texts = pc.replace_substring_regex(texts, f"([{_UNSPACED}])", r" \1 ")
    return pc.utf8_trim(pc.replace_substring_regex(texts, r"[^\pL\pN\pM+#]+", " "), " ")


def normalize_text(text: str) -> str:
    return normalize_texts(pa.array([text], pa.large_string()))[0].as_py()


class ValueIndex:
    """The distinct short texts of each column, normalized on first use."""

    def __init__(self, schema: GraphSchema) -> None:
        self._schema = schema
        self._texts: dict[Column, tuple[pa.Array, pa.Array]] = {}

    @cached_property
    def _searched_columns(self) -> list[Column]:
        """A column that only repeats the names of a node table is found through that table."""
        tables = [table for table in self._schema.tables.values() if table.is_in_prompt]
        return [c for table in tables for c in table.prompt_columns if c.references is None and c.is_text]

    def _get_texts(self, column: Column) -> tuple[pa.Array, pa.Array]:
        """Return the stored and the normalized spellings."""
        if column not in self._texts:
            values = column.values
            values = values.dictionary if isinstance(values, pa.DictionaryArray) else values
            stored = pc.unique(values.filter(pc.less_equal(pc.binary_length(values), _MAX_VALUE_BYTES)))
            self._texts[column] = stored, normalize_texts(stored.cast(pa.large_string()))
        return self._texts[column]

    def _find(self, column: Column, keys: Collection[str]) -> list[tuple[str, str]]:
        stored, normalized = self._get_texts(column)
        is_match = pc.is_in(normalized, pa.array(keys, pa.large_string()))
        return [*zip(stored.filter(is_match).to_pylist(), normalized.filter(is_match).to_pylist(), strict=True)]

    def has_value(self, column: Column, text: str) -> bool:
        return bool(pc.any(pc.equal(column.values, text)).as_py())

    def find_spellings(self, column: Column, text: str) -> list[str]:
        """Return the values of `column` that equal `text` after normalization."""
        return [stored for stored, _ in self._find(column, [normalize_text(text)])]

    def find_columns(self, text: str) -> list[Column]:
        return [column for column in self._searched_columns if self.find_spellings(column, text)]

    def suggest_values(self, column: Column, text: str, count: int = 3) -> list[str]:
        """Return the `count` values of `column` that are spelled most like `text`."""
        from rapidfuzz import fuzz, process

        stored, normalized = self._get_texts(column)
        candidates = normalized[:_MAX_SUGGESTION_CANDIDATES].to_pylist()
        matches = process.extract(normalize_text(text), candidates, scorer=fuzz.WRatio, limit=count)
        return [stored[index].as_py() for _, _, index in matches]

    def match_question(self, question: str) -> list[ValueMatch]:
        """Return the stored values that `question` names, in its order."""
        tokens = normalize_text(question).split()
        spans = {
            " ".join(tokens[start:end]): (start, end)
            for start in range(len(tokens))
            for end in range(start + 1, min(start + _MAX_NAME_TOKENS, len(tokens)) + 1)
        }
        columns: dict[tuple[str, str], list[Column]] = {}
        for column in self._searched_columns:
            for stored, key in self._find(column, [*spans]):
                # The state code IN is not the word "in".
                if key not in _FUNCTION_WORDS or (key != stored and stored in re.findall(r"\w+", question)[1:]):
                    columns.setdefault((stored, key), []).append(column)
        matches = [ValueMatch(stored, tuple(holders), *spans[key]) for (stored, key), holders in columns.items()]
        return sorted(matches, key=lambda match: (match.start, -match.end))
