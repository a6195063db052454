"""Synthetic graphs with short texts, which recipes and tests name as `generated:NAME`."""

import random
from collections.abc import Callable
from functools import cache
from typing import Any

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.ingestion.readers.chats import Conversation
from gofa.synthetic import corpora

_TOPICS = {
    "astronomy": ["stars", "comets", "orbits", "galaxies"],
    "biology": ["cells", "genes", "enzymes", "fungi"],
    "computing": ["compilers", "caches", "networks", "databases"],
    "geology": ["rocks", "faults", "glaciers", "volcanoes"],
}
_TITLES = ["A study of {} and {}", "Notes on {} and {}", "From {} to {}", "Why {} need {}"]
_PEOPLE = ["Ada", "Ben", "Cleo", "Dev", "Eva", "Finn", "Gia", "Hugo", "Ines", "Jon", "Kira", "Leo"]
_FAMILIES = ["Ash", "Birch", "Cole", "Dunn", "Ford"]
_CITIES = {"Lyon": "France", "Nice": "France", "Porto": "Portugal", "Faro": "Portugal", "Bern": "Switzerland"}
_FIRMS = ["Blue Mill", "North Press", "Red Forge", "Sun Farm"]


def _generate_citations(rng: random.Random) -> Graph:
    """Papers mostly cite their own topic. Every fifth title is uninformative, so only edges reveal its topic."""
    topics = list(_TOPICS) * 50
    nodes, edges = [], []
    for paper, topic in enumerate(topics):
        title = rng.choice(_TITLES).format(*rng.sample(_TOPICS[topic], 2)) if paper % 5 else "Some further results"
        nodes.append({"id": f"paper-{paper}", "text": title, "label": topic})
        peers = [
            other for other, kind in enumerate(topics) if other != paper and (kind == topic or rng.random() < 0.03)
        ]
        edges += [
            {"source": f"paper-{paper}", "target": f"paper-{other}", "text": "cites"} for other in rng.sample(peers, 2)
        ]
    return Graph.from_records(nodes, edges, keep_repeats=True)  # its fingerprint is in stored runs


def _generate_facts(rng: random.Random) -> Graph:
    people = [f"{first} {family}" for first in _PEOPLE for family in _FAMILIES]
    kinds = {"person": people, "city": [*_CITIES], "country": sorted({*_CITIES.values()}), "firm": _FIRMS}
    triples = [(city, "lies in", country) for city, country in _CITIES.items()]
    for person in people:
        triples += [
            (person, "lives in", rng.choice(kinds["city"])),
            (person, "works for", rng.choice(_FIRMS)),
            (person, "knows", rng.choice([other for other in people if other != person])),
        ]
    nodes = [{"id": name, "text": f"{name}, a {kind}"} for kind, names in kinds.items() for name in names]
    edges = [{"source": head, "target": tail, "text": relation} for head, relation, tail in triples]
    return Graph.from_records(nodes, edges, directed=True, inverse=True)


def _generate_chat(rng: random.Random) -> Graph:
    """Later questions ask for what the first message said."""
    conversations = []
    for number in range(80):
        person, city = rng.choice(_PEOPLE), rng.choice([*_CITIES])
        texts = [f"I am {person} from {city}.", "Hello!", "Where am I from?", f"{city}.", "Who am I?", f"{person}."]
        messages = [
            {"role": role, "content": text} for role, text in zip(["user", "assistant"] * 3, texts, strict=True)
        ]
        conversations.append(Conversation(f"chat-{number}", messages))
    return Graph.from_conversations(conversations)


_FIXED_SIZE_GENERATORS = {"citations": _generate_citations, "facts": _generate_facts, "chat": _generate_chat}
_SIZED_GENERATORS: dict[str, Callable[..., Graph]] = {
    "worlds": corpora.generate_worlds,
    "dialogues": corpora.generate_dialogues,
}
MAX_COUNT = 1_000_000


def generate_graph(name: str, **options: Any) -> Graph:
    """Return the graph `generated:name`. Raises `GofaError` for an unknown name or option (`count`, `seed`)."""
    if name not in _FIXED_SIZE_GENERATORS | _SIZED_GENERATORS:
        raise GofaError(
            f"there is no generated:{name}; there are {', '.join(_FIXED_SIZE_GENERATORS | _SIZED_GENERATORS)}"
        )
    for key, value in options.items():
        if name in _FIXED_SIZE_GENERATORS or key not in ("count", "seed"):
            raise GofaError(f"graph_options.{key} has no effect on generated:{name}")
        if type(value) is not int or not (key == "count") <= value <= MAX_COUNT:
            raise GofaError(f"{key} must be a whole number from {key == 'count':d} to {MAX_COUNT:,}, not {value!r:.60}")
    return _generate_cached(name, **options)


@cache
def _generate_cached(name: str, **options: int) -> Graph:
    return (
        _FIXED_SIZE_GENERATORS[name](random.Random(0))
        if name in _FIXED_SIZE_GENERATORS
        else _SIZED_GENERATORS[name](**options)
    )
