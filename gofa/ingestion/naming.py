"""English naming conventions of schemas: readable relation names, and the columns that name a row."""

import re
from collections.abc import Callable, Sequence

_KEY_SUFFIX = re.compile(r"(?:^| )(?:id|code|key|fk|no|num|number|name|uuid|ref)(?=(?: \d+)?$)")
_PREDICATE = re.compile(r"^(?:has|is) | (?:to|by|in|at|of|from|for|with|on)$")
_FIRST_NAME = re.compile(r"(?:^| )(?:f|first|given|fore|personal) ?name$")
_LAST_NAME = re.compile(r"(?:^| )(?:l|last|family|sur) ?name$")
_SINGULAR_RULES = (
    (r"(movie|cookie|calorie)s$|(series|species|news)$", r"\1\2"),
    (r"ies$", "y"),
    (r"(ss|x|ch|sh|(?<![ao])us)es$", r"\1"),
    (r"(?<![sui])s$", ""),
)
_MIN_DISTINCT_FRACTION, _MAX_MEAN_NAME_LENGTH, _MAX_ABBREVIATION_LENGTH = 0.5, 120, 4


def to_words(identifier: str) -> str:
    """Split `identifier` into lowercase words: "support rep id" for `SupportRepID`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", identifier)).lower() or identifier


def to_singular_words(table_name: str) -> str:
    words = to_words(table_name)
    pattern, replacement = next((rule for rule in _SINGULAR_RULES if re.search(rule[0], words)), ("$", ""))
    return re.sub(pattern, replacement, words) or words


def strip_key_suffix(column: str) -> str:
    """The words of `column` without a trailing "id", "code" or similar; "" for a column named only that."""
    return _KEY_SUFFIX.sub("", to_words(column))


def name_relation(columns: Sequence[str], parent: str, parent_columns: Sequence[str]) -> str:
    """Name a foreign key: "has artist" for `artist_id`, "reports to" for `ReportsTo`."""
    role = strip_key_suffix(columns[0])
    is_abbreviation = len(role) <= _MAX_ABBREVIATION_LENGTH or role.endswith("id")  # `StuID`, `actid`
    if not role or len(columns) > 1 or (is_abbreviation and columns[0].casefold() == parent_columns[0].casefold()):
        role = to_singular_words(parent)
    return role if _PREDICATE.search(role) else f"has {role}"


def find_name_columns(
    table_name: str, columns: Sequence[str], fallback_columns: Sequence[str], sample_column: Callable[[str], list[str]]
) -> list[str]:
    """The `columns` whose values, joined by spaces, are a row's display name; [] if there are none.

    Looser patterns, such as `company_name`, apply to `fallback_columns` only. `sample_column` returns the leading
    non-empty values of a column.
    """
    entity = to_singular_words(table_name)
    names = {to_words(column.partition(":")[0]): column for column in reversed(columns)}  # `name:string` in Neo4j
    for words in ("display name", "name", "full name", f"{entity} name", f"{entity}name", f"{entity} title"):
        if words in names and sample_column(names[words]):
            return [names[words]]
    first, last = ([name for name in columns if rule.search(to_words(name))] for rule in (_FIRST_NAME, _LAST_NAME))
    if first and last:
        return [first[0], last[0]]
    # A title that many rows share is a job title or a salutation.
    candidates = [names[words] for words in ("title", entity) if words in names]
    for pattern in (r"(?:name|title)$|^name ", r"^label$", rf"^{re.escape(entity)} (?:details|description)$"):
        candidates += [name for name in fallback_columns if name in columns and re.search(pattern, to_words(name))]
    return next(([name] for name in candidates if _are_names(sample_column(name))), [])


def _are_names(values: list[str]) -> bool:
    is_varied = len(set(values)) > _MIN_DISTINCT_FRACTION * len(values)
    return is_varied and sum(map(len, values)) <= _MAX_MEAN_NAME_LENGTH * len(values)
