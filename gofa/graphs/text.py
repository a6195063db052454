"""String functions that derive display names and excerpts from node and edge texts."""

import re

MAX_NAME_CHARACTERS = 120
EXCERPT_CHARACTERS = 320
# The field that holds the name. "Job title" and "Contact name" describe the node instead.
_NAME_FIELD = re.compile(
    r"(?:^(?!job)(?:\w+ )?|[\n.:;,] *(?:(?:entity|entry|word|node|full|display) )?)(?:name|title|label): *",
    re.IGNORECASE,
)
# A period ends a name unless it follows an initial or a short title, as in "John F. Kennedy" and "St. Louis".
# A comma belongs to the name ("Smith, John") unless a description or a field follows it, and so does a colon.
_NAME_END = re.compile(
    r"\.(?:(?<=\w\w\w\.)|(?<=\d\.))(?<!Prof\.)(?<!Mrs\.)(?: |$)|; | \(|\n| [-\u2013\u2014|] | (?:is|was) (?:an?|the) "
    r"|, (?=an? |the [a-z]|wh(?:o|ose|ich) |(?:\w+ ){0,2}\w+: )|: (?=an? |the [a-z])"
)
_PUNCTUATION = re.compile(r"[,:] ")


def extract_name(text: str) -> str:
    """Return the display name in `text`: "Paris" for "Paris, the capital of France", but all of "Smith, John"."""
    field = _NAME_FIELD.search(text, 0, 100) if ":" in text[:100] else None
    if field and field.start() and text[: field.start()].istitle() and ":" not in text[: field.start()]:
        field = None  # "Nancy Davolio. Title: Buyer" starts with its name, unlike "Academic paper. Title: Joins"
    text = text[(start := field.end() if field else 0) : start + MAX_NAME_CHARACTERS + 2]
    end = _NAME_END.search(text, 1) or (_PUNCTUATION.search(text, 1) if len(text) > MAX_NAME_CHARACTERS else None)
    return (text[: end.start()] if end else text[:MAX_NAME_CHARACTERS]).strip()


def humanize_relation(text: str) -> str:
    """Split an identifier such as `/people/person/place_of_birth` or `placeOfBirth` into words."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_/]|(?<=[a-z])\.(?=[a-z])", " ", text).split())


def truncate_text(text: str, length: int = EXCERPT_CHARACTERS) -> str:
    """Collapse whitespace, and truncate at a word boundary to `length` characters plus an ellipsis."""
    line = " ".join(text[: 2 * length].split())
    return line if len(line) <= length else (line[:length].rpartition(" ")[0] or line[:length]) + " \u2026"
