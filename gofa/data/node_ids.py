"""The short IDs by which the model knows nodes: A to Z, then AA, AB and so on, written `[NODEID.AB]`."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from zlib import crc32

import numpy as np

NUM_DEFAULT_IDS = 676
TAG = re.compile(r"\[NODEID\.[A-Z]+\]")


@cache
def format_tag(number: int) -> str:
    letters = ""
    number += 1
    while number:
        number, letter = divmod(number - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"[NODEID.{letters}]"


def assign_numbers(user_ids: Sequence[str], scheme: str, rng: np.random.Generator) -> list[int]:
    """Return a distinct ID number for each of `user_ids`, under `scheme` `stable`, `random` or `first`.

    `stable` hashes the user's id, so a node has the same text, and the same cached text state, in every sample.
    Only a hash collision within a sample changes it.
    """
    count = len(user_ids)
    if scheme == "first":
        return rng.permutation(count).tolist()
    if scheme == "random":
        return sorted(rng.choice(max(NUM_DEFAULT_IDS, count), count, replace=False).tolist())
    numbers = [crc32(user_id.encode()) % NUM_DEFAULT_IDS for user_id in user_ids]
    used_numbers = set(numbers)
    if len(used_numbers) < count:
        seen = set()
        pool_size = max(NUM_DEFAULT_IDS, 2 * count)
        for node, number in enumerate(numbers):
            if number in seen:
                number = crc32(user_ids[node].encode(), 1) % pool_size
                while number in used_numbers:
                    number = (number + 1) % pool_size
                numbers[node] = number
                used_numbers.add(number)
            seen.add(number)
    return numbers


def replace_tags(text: str, names: Mapping[str, str]) -> str:
    """Replace each tag in `text` by `names[tag]`. Unknown tags are left unchanged."""
    return TAG.sub(lambda match: names.get(match[0], match[0]), text)
