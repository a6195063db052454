"""Parsing generated answers. A function returns None for a text that it cannot parse, which counts as `unparsed`."""

import math
import re
import string
from collections.abc import Sequence
from statistics import fmean

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SPECIAL_TOKEN = re.compile(r"</?s>|<pad>|<unk>|<\|\w+\|>")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER = rf"\b(\d{{1,9}}(?:\.\d+)?|{'|'.join(_NUMBER_WORDS)}|inf(?:inite|inity)?|no)\b"
_STATED_NUMBER = {
    "shortest_path": re.compile(rf"(?:distance|length)\b[^.\n]*?(?:\bis|:|=)\W*{_NUMBER}|\b(no) path"),
    "common_neighbours": re.compile(rf"{_NUMBER} common neighbou?r|\bnumber\b[^.\n]*?(?:\bis|:)\W*{_NUMBER}"),
}
COUNTING_TASKS = tuple(_STATED_NUMBER)


def normalize_answer(text: str) -> str:
    """Lower case, without special tokens, ASCII punctuation and articles, as the paper compares answers."""
    bare = _SPECIAL_TOKEN.sub("", text.lower()).translate(_PUNCTUATION)
    # A label such as "A" or "+" would otherwise equal an empty answer.
    return " ".join(_ARTICLE.sub(" ", bare).split()) or bare.strip() or text.strip().removesuffix(".")


def match_choice(text: str, choices: Sequence[str], keywords: bool = False) -> int | None:
    """The choice that `text` equals once normalized or, with `keywords`, the first one that it contains as words."""
    verbatim = [choice.removesuffix(".") for choice in choices]
    if (bare := text.strip().removesuffix(".")) in verbatim:
        return verbatim.index(bare)
    answer, normalized_choices = normalize_answer(text), [normalize_answer(choice) for choice in choices]
    if answer in normalized_choices:
        return normalized_choices.index(answer) if normalized_choices.count(answer) == 1 else None
    if not keywords:
        return None
    matches = [
        (f" {answer} ".find(f" {choice} "), -len(choice), index) for index, choice in enumerate(normalized_choices)
    ]
    return min((match for match in matches if match[0] >= 0), default=[None])[-1]


def contains_label(text: str, label: str, whole_words: bool = True) -> bool:
    """Without `whole_words` this is the paper's test, which finds "man" in "woman"."""
    padding = " " * whole_words
    return f"{padding}{normalize_answer(label)}{padding}" in f" {normalize_answer(text)} "


def parse_stated_number(text: str, task: str) -> float | None:
    """The distance (`inf` for no path) or the count of neighbours that `text` states, or that it consists of."""
    text = re.sub(r"\[nodeid\.[a-z]+\]", "", text.lower())
    match = _STATED_NUMBER[task].search(text) or re.fullmatch(rf"\s*{_NUMBER}\W*", text)
    if not match:
        return None
    number = match[1] or match[2]
    if number == "no":
        return math.inf if task == "shortest_path" else 0.0
    return float(_NUMBER_WORDS.index(number) if number in _NUMBER_WORDS else number)


def parse_mean_of_numbers(text: str) -> float | None:
    """The paper's parser: the mean of every number in the text."""
    numbers = [float(number) for number in re.findall(r"[-+]?\d{1,9}(?:\.\d+)?(?:[eE][-+]?\d{1,2})?", text)]
    return fmean(numbers) if numbers else None
