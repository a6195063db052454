"""The retriever's English rules: closed word lists, stemming, the grammar of relation names, and question forms."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, lru_cache
from typing import Any, NamedTuple

from gofa.graphs.text import humanize_relation
from gofa.retrieval.words import split_words

PREPOSITIONS = (
    *("of", "in", "on", "at", "by", "for", "from", "to", "with", "into", "as", "about", "under", "over", "after"),
    *("before", "through", "between", "against", "within", "near"),
)
_OTHER_FUNCTION_WORDS = (
    "'s what which who whom whose when where why how many much is are was were be been do does did has have had can "
    "could would should will a an the and or not no both also same other else all any some one that this these those "
    "it its he she his her him they their them there i me my you we please tell give list show find name if"
)
# The scorer's weights are indexed by position in this list, so it must never change.
FUNCTION_WORDS = (*PREPOSITIONS, *_OTHER_FUNCTION_WORDS.split())
_ENDINGS = ("ed", "en", "ing", "ss", "ers", "ors", "s", "er", "or", "ion", "")
NO_WORD, TOPIC = 0, 1
_FUNCTION_CLASSES = {word: 2 + index for index, word in enumerate(FUNCTION_WORDS)}
_FUNCTION_CLASSES |= {f"{word}s": _FUNCTION_CLASSES[word] for word in ("what", "who", "where", "when")}  # "whats"
_TWO_GENERATIONS = 2 + len(FUNCTION_WORDS) + len(_ENDINGS)
NUM_WORD_CLASSES = _TWO_GENERATIONS + 1


def _to_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ID_MARKERS = _to_set("node id number no nr")
TITLES = _to_set("mr mrs ms dr prof professor doctor sir president project team")
PRONOUNS = _to_set("it its this he she his her him they their them these")
ARTICLES = _to_set("the a an")
NAMING_WORDS = _to_set("named called titled")
QUALIFYING_WORDS = _to_set("of from at in who that which")  # "John Smith of Globex"
# These leave the topic out of a path that returns to it: "who else works there".
EXCLUDING_STEMS = _to_set(
    "els other anoth same besid also share togeth co costar coauthor fellow colleagu cowork teammat classmat bandmat "
    "sibl"
)
LINK_STEMS = _to_set("neighbour neighbor link connect relat adjac join")
LEADING_ARTICLE = re.compile(r"(?:the|an?)[ _]", re.IGNORECASE)
GENERIC_NOUNS = _to_set(
    "thing things ones entity entities node nodes item items stuff person persons people guy someone somebody anyone "
    "anybody anything something whoever everyone everything kind kinds type types sort sorts names value graph data"
)
# Words that add no condition to a question.
FILLER_WORDS = GENERIC_NOUNS | NAMING_WORDS | _to_set(
    "located situated found listed known currently current present presently now today right exactly exact actual "
    "actually official main primary directly again anyway just really like according d s ll re ve am being having got "
    "get gets go goes went going come comes came use uses used using belong belongs lie lies fall falls contain "
    "contains include includes up out off so different distinct altogether want need see"
)  # fmt: skip
SHARING_STEMS = EXCLUDING_STEMS | _to_set("common mutual")
PERSON_NOUNS = _to_set("person persons people")
UNIT_NOUNS = _to_set(
    "times years months weeks days hours minutes seconds dollars euros pounds units copies miles kilometers kilometres "
    "km meters metres feet kg kilograms grams liters litres percent points"
)
_NEGATIONS = _to_set(
    "not no never none neither nor without except excluding cannot nobody nothing non doesn didn don isn wasn aren "
    "weren hasn haven hadn doesnt didnt dont isnt wasnt arent"
)
_COMPARISONS = _to_set(
    "than more less fewer most least best worst top first last second third next previous former formerly recent "
    "recently maximum minimum max min older younger larger smaller bigger higher lower longer shorter earlier later "
    "cheaper before after between since until during ago exceed exceeds"
)
_AGGREGATIONS = _to_set("total sum average mean median combined percentage percent ratio per each every only or either")
_BOUNDS = _to_set("over under above below within")  # comparisons only before a number
_IDIOMS = {("next", "to"), ("looks", "after"), ("look", "after"), ("named", "after")}
_NOT_SUPERLATIVE = re.compile(
    r".{0,1}est|.*(?:interest|forest|quest|guest|contest|protest|harvest|priest|invest|suggest|digest|arrest|"
    r"manifest|infest)|(?:mid|north|south)west|chest|crest|honest|modest|ingest|attest"
)
_TIME_WORDS = re.compile(
    r"\d|\b(?:date|year|time|day|month|period|era|season|century|decade|age|dynasty|epoch|when|during|since|due|"
    r"deadline|january|february|march|april|may|june|july|august|september|october|november|december|spring|summer|autumn|"
    r"fall|winter|morning|afternoon|evening|night|noon|\w+day)s?\b",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"[-+~$\u20ac\u00a3]? ?\d[\d,.:/-]*(?:e[-+]?\d+)? ?(?:%|[A-Za-z]{1,3}\d?)?")
_OPEN_CUES = re.compile(
    r"\b(?:why|descri\w+|summar\w+|explain\w*|overview|compar\w+|differ\w*|(?:tell me|know|say)(?: \w+)? about|mean|"
    r"write an?|in words|in a sentence|how (?:does|do|did|can|to)|about\W*$)",
    re.IGNORECASE,
)
_QUESTION_WORDS = _to_set("what which who whom whose when where why how whats whos is are were does did the of list")
# Interrogatives of other languages that use the Latin script.
_FOREIGN_QUESTION_WORDS = _to_set(
    "wer wo wie wann welche welcher welches wen wem wessen ist wurde hat qui que quel quelle quels quelles où quand "
    "combien est quién quien quiénes dónde donde qué cuál cuáles cuándo cuántos cuántas chi dove quale quali quando "
    "quanti quem onde qual quais quantos waar wat welke wanneer hoeveel vem var vad hvem hvor hvad kto gdzie kdo kde "
    "nerede siapa dimana"
)
_SYMMETRIC = re.compile(
    r"(?:is |are |was |has )?(?:married(?: to)?|spouse(?: of)?|siblings?(?: of)?|friends?(?: of| with)?|cousin(?: of)?|"
    r"borders?(?: on| with)?|adjacent(?: to)?|next to|near|neighbou?rs?(?: of)?|similar to|equivalent to|same as|"
    r"synonym(?: of)?|related to|engaged to|colleague(?: of)?|co ?-?author(?: of)?|(?:competitor|rival)(?: of)?|"
    r"(?:collaborat|interact|compet|partner|twinn|alli|conflict|co ?-?(?:author|occur)|shar\w+ (?:a )?border)\w* with)"
)
_STATED_TYPE = re.compile(r"[^\n]{1,120}?(?:, an? ([a-z]+(?: [a-z]+)?)(?:$|[.,;\n]| (?:in|of|with|by) )| \(([a-z]+)\))")
_CLASS_RELATION = re.compile(r"(?:is an?|isa|works? as|.*\b(?:instance|subclass|sub class|kind|type) of)")
# One of several: "Ada is a member of X", since "the member of X is Ada" would be false.
_NON_UNIQUE_NOUNS = _to_set(
    "member friend employee student citizen resident subsidiary child son daughter sibling parent instance subclass "
    "kind type part component ingredient customer client colleague neighbor neighbour symptom alumnus fan follower"
)
# Everyday words for common relations, which sentence encoders place too far from their usual names.
_RELATION_SYNONYMS = {
    "parent parents": "parent parents mother father mom mum dad mama papa",
    "child children": "child children son sons daughter daughters kid kids offspring heir",
    "spouse": "wife husband partner darling couple",
    "sibling siblings": "brother brothers sister sisters",
    "gender": "sex",
    "profession occupation": "job career occupation profession",
    "religion": "faith",
    "institution": "organization organisation",
    "location residence": "address live lives living",
    "nationality": "nation",
    "employed employer employs": "work works",
    "border borders": "neighbor neighbors neighbour neighbours neighboring neighbouring adjoin adjoins surrounding",
}
# "B received money from A" is the edge "A transferred money to B".
_CONVERSE_VERBS = {
    "receive|receives|received|get|gets|got": "transfer/transferred send/sent pay/paid give/gave ship/shipped",
    "buy|buys|bought|purchase|purchased": "sell/sold",
    "borrow|borrows|borrowed": "lend/lent",
}
_CREATION_VERBS = _to_set("placed made created issued happen happened occur occurred held")
_COMPOUND_HEADS = _to_set("number numbers address date dates year years time title level code belief beliefs")
SYNONYM_PAIRS = [
    pair.split("/")
    for pair in _to_set(
        "film/movie car/automobile doctor/physician author/writer city/town company/firm buy/purchase boss/manager "
        "job/occupation price/cost begin/start big/large illness/disease child/kid teacher/instructor lawyer/attorney "
        "shop/store road/street country/nation client/customer"
    )
]
SYNONYM_PAIRS.sort()

MAX_PHRASE_WORDS = 6
_VERB_LIST = (
    "accept acquire activate address admire advise affect aid amend analyze answer apply approve assess assist attack "
    "attend audit authorise back bind block border break broadcast build burn buy call capture carry cast catch cause "
    "celebrate chair check circle cite coach collect command complicate compose concern connect consist consume "
    "contain contradict control coordinate cost cover create cross cure curse damage defeat defend deliver denote "
    "depict describe design develop diagnose direct discuss dislike disrupt distribute drain drink drive earn eat "
    "edit emit employ enable encode endorse enforce enjoy examine exhibit explore export express extend feature feed "
    "file finance fit fix fly focus follow forge found fund generalize generate get give go govern grow guard handle "
    "hate head help hire hold honour host house hunt illustrate implement import include increase indicate induce "
    "influence inhabit inherit inhibit inspire introduce invent invoke involve issue join know last lead like list "
    "love maintain make manage manufacture master mean measure meet mention mentor modify monitor name narrate need "
    "offer operate oppose orbit organise organize oversee own pay pen perform place play pollinate portray power "
    "practice practise precede prefer prepare prescribe present prevent produce propose protect provide publish "
    "purchase raise rate read receive recommend reduce reference refute regulate release relieve repair replace "
    "represent require rescue reserve review revolve ride rule run save see sell send serve share show sign sing "
    "speak sponsor star store study submit succeed supersede supervise supply support surround tackle take tame "
    "target teach test train translate transmit treat trigger trust upvote use visit want watch wear weigh wield win "
    "write yield"
)
_VERBS = frozenset(_VERB_LIST.split())
_PAST_LIST = (  # irregular, or with a preposition active: "worked at", unlike "located at"
    "wrote:write won:win led:lead made:make built:build bought:buy sold:sell taught:teach ran:run sang:sing drew:draw "
    "took:take gave:give held:hold met:meet went:go came:come grew:grow fought:fight sent:send spoke:speak ate:eat "
    "drove:drive flew:fly knew:know paid:pay began:begin beat:beat found:find left:leave died:die lived:live "
    "starred:star graduated:graduate competed:compete participated:participate slew:slay originated:originate "
    "worked:work studied:study acted:act appeared:appear played:play performed:perform happened:happen occurred:occur "
    "belonged:belong contributed:contribute invested:invest reported:report moved:move collaborated:collaborate "
    "voted:vote chose:choose underwent:undergo put:put"
)
_PASTS = dict(pair.split(":") for pair in _PAST_LIST.split())
_PASSIVE_TOO = frozenset({"made", "built", "bought", "sold", "taught", "held", "sent", "paid", "found", "fought"})
_PARTICIPLES = _PASSIVE_TOO | {"born", "written", "spoken", "known", "grown", "eaten", "given", "taken", "drawn"}
_ONLY_PASSIVE = (_PARTICIPLES - _PASSIVE_TOO) | {"located", "situated", "based"}
_IRREGULAR = "bind break broadcast cast catch cost drink feed get mean oversee read ride see wear"
REGULAR_VERBS = sorted(
    _VERBS - {*_IRREGULAR.split(), *(verb for past, verb in _PASTS.items() if not past.endswith("ed"))}
)
_PARTICLES = frozenset({"up", "out", "off"})


def is_content_word(word: str) -> bool:
    return word not in _FUNCTION_CLASSES


def classify_word(word: str) -> int:
    """Return the word's class index: one class per function word, otherwise by suffix or the prefix "grand"."""
    if word in _FUNCTION_CLASSES:
        return _FUNCTION_CLASSES[word]
    if word.startswith("grand") and len(word) > 6:
        return _TWO_GENERATIONS
    return 2 + len(FUNCTION_WORDS) + next(index for index, ending in enumerate(_ENDINGS) if word.endswith(ending))


@cache
def _build_stemmer() -> Any:
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

    return TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.ascii_fold()).filter(Filter.stemmer("english")).build()


@lru_cache(1 << 16)
def stem_word(word: str) -> str:
    return _build_stemmer().analyze(word)[0]


def extract_root(word: str) -> str:
    """Return the stem without an agent suffix, which is equal for "distributes" and "distributor"."""
    return re.sub(r"(?<=\w{4})[eo]r$", "", stem_word(word))


def extract_content_stems(text: str) -> set[str]:
    return {stem_word(word.text) for word in split_words(text) if is_content_word(word.text)}


class PhraseKind(Enum):
    NOUN = "the tail is the head's {}"
    STATE = "the head is {} the tail"
    VERB = "the head {} the tail"


@dataclass(frozen=True)
class Phrase:
    """A parsed relation name. If `is_reversed`, the edge's source is the phrase's tail, as in "author of"."""

    kind: PhraseKind
    words: tuple[str, ...]
    is_reversed: bool = False

    @property
    def text(self) -> str:
        return " ".join(self.words)

    @property
    def preposition(self) -> str:
        return self.words[-1] if self.kind != PhraseKind.NOUN and self.words[-1] in PREPOSITIONS else ""

    @property
    def is_past(self) -> bool:
        return self.words[0] == "born" or (self.kind == PhraseKind.VERB and not self.words[0].endswith("s"))

    @property
    def infinitive(self) -> tuple[str, ...]:
        return (_to_infinitive(self.words[0]), *self.words[1:])

    @property
    def gerund(self) -> tuple[str, ...]:
        verb, *rest = self.infinitive
        doubled = re.sub(r"^([^aeiou]+[aeiou])([bgmnpt])$", r"\1\2\2", verb)
        return (re.sub(r"(?<=[^e])e$", "", re.sub(r"ie$", "y", doubled)) + "ing", *rest)

    def reversed(self) -> "Phrase":
        return replace(self, is_reversed=not self.is_reversed)


def _to_infinitive(verb: str) -> str:
    if verb in _PASTS:
        return _PASTS[verb]
    root = re.sub(r"ie[sd]$", "y", verb) if len(verb) > 4 else verb
    guesses = [root[:-1], root[:-2], root[:-3]] if root == verb else [root]
    stripped = re.sub(r"(?<=ch|sh|ss)es$|s$|(?<=[cgsuvz]e)d$|(?<=ate)d$|ed$", "", root)
    return next((guess for guess in guesses if guess in _VERBS), stripped)


def _can_be_object(word: str) -> bool:
    return word not in PREPOSITIONS and word not in _PARTICLES and not word.endswith("ly")


@lru_cache(1 << 12)
def parse_phrase(edge_text: str) -> Phrase | None:
    """Parse a relation name. Return None if `edge_text` is empty or a whole sentence."""
    words = tuple(humanize_relation(edge_text).lower().split())
    if not 0 < len(words) <= MAX_PHRASE_WORDS or not all(re.fullmatch(r"[\w'-]+", word) for word in words):
        return None
    first, *rest = words
    if first in ("has", "have") and rest:
        if rest[0] in _PASTS or (rest[0].endswith("ed") and len(rest) == 1):
            return Phrase(PhraseKind.VERB, tuple(rest))
        return Phrase(PhraseKind.NOUN, tuple(rest[1:] if rest[0] in ("a", "an") and rest[1:] else rest))
    is_state = first in ("is", "was", "are") and bool(rest)
    if is_state:
        words = tuple(rest[1:] if rest[0] in ("a", "an", "the") and rest[1:] else rest)
    first, has_preposition = words[0], words[-1] in PREPOSITIONS
    is_past = first in _PASTS or first in _PARTICIPLES or (first.endswith("ed") and not first.endswith("eed"))
    is_present = first.endswith("s") and not first.endswith(("ss", "us", "friends"))
    if not is_state and is_present and (_to_infinitive(first) in _VERBS or (has_preposition and words[-1] != "of")):
        return Phrase(PhraseKind.VERB, words)
    if not is_state and is_past:
        is_active = first in _PASTS and first not in _PASSIVE_TOO and words[-1] != "by"
        is_bare = len(words) == 1 or (len(words) == 2 and words[1] in _PARTICLES)
        # "transferred money to" has an object, unlike "located in" and "added later to".
        is_active |= len(words) > 2 and words[-1] != "by" and _can_be_object(words[1]) and first not in _ONLY_PASSIVE
        if is_active or (is_bare and first not in _PARTICIPLES - _PASSIVE_TOO):
            return Phrase(PhraseKind.VERB, words)
    if words[-1] == "of" and len(words) > 1 and not is_past:
        return Phrase(PhraseKind.NOUN, words[:-1], is_reversed=True)
    return Phrase(PhraseKind.STATE if is_state or has_preposition else PhraseKind.NOUN, words)


def verbalize_edge(source: str, edge_text: str, target: str) -> str:
    """Return the edge from the name `source` to the name `target` as a sentence."""
    phrase = parse_phrase(edge_text)
    if phrase is None:
        return f"{source} \u2192 {target}" + (f": {edge_text}" if edge_text else ".")
    head, tail = (target, source) if phrase.is_reversed else (source, target)
    spelled = humanize_relation(edge_text)
    acronyms = {word.lower(): word for word in spelled.split() if word.isupper() and not spelled.isupper()}
    text = " ".join(acronyms.get(word, word) for word in phrase.words)
    if phrase.kind != PhraseKind.NOUN:
        verb = "" if phrase.kind == PhraseKind.VERB else "was " if phrase.is_past else "is "
        return f"{head} {verb}{text} {tail}."
    if phrase.words[-1] in _NON_UNIQUE_NOUNS:
        article = "" if text == "part" else "an " if text[0] in "aeiou" else "a "
        return f"{tail} is {article}{text} of {head}."
    if is_plural(phrase.words[0]) and not phrase.is_reversed:  # a plural noun or an unknown verb: keep the edge's order
        return f"{source} {spelled.lower()} {target}."
    return f"The {text} of {head} is {tail}."


def is_plural(word: str) -> bool:
    return word in ("people", "children") or (word.endswith("s") and not word.endswith(("ss", "us", "is", "'s")))


def is_verb_form(word: str) -> bool:
    """Whether `word` is a past or progressive form, or a form of a listed verb."""
    if word in _PASTS or word in _PARTICIPLES or word in _VERBS or word.endswith(("ed", "ing")):
        return True
    return word.endswith("s") and _to_infinitive(word) in _VERBS


def is_symmetric_relation(name: str) -> bool:
    return bool(_SYMMETRIC.fullmatch(humanize_relation(name).lower()))


def is_class_relation(name: str) -> bool:
    """Whether an edge with this `name` can mean that its source "is a" target, as "genre" and "instance of" can."""
    phrase = parse_phrase(name)
    is_noun = phrase is not None and phrase.kind == PhraseKind.NOUN and not phrase.is_reversed
    return bool(_CLASS_RELATION.fullmatch(humanize_relation(name).lower())) or (
        is_noun and not humanize_relation(name).lower().startswith("has part")
    )


def extract_type_name(text: str) -> str:
    """Return the type that `text` states after the name, as in "Lyon, a city" and "Lyon (city)", or ""."""
    match = _STATED_TYPE.match(text)
    return (match[1] or match[2]) if match else ""


def is_quantity(text: str) -> bool:
    """Whether `text` is a number, a date or an amount with a short unit."""
    return bool(_QUANTITY.fullmatch(text))


def has_time_word(text: str) -> bool:
    return bool(_TIME_WORDS.search(text))


def is_open_request(first_word: str) -> bool:
    return first_word in ("describe", "summarize", "summarise", "explain", "compare")


def has_open_cue(text: str) -> bool:
    """Whether `text` asks for a description, an explanation or a comparison in prose."""
    return bool(_OPEN_CUES.search(text))


def map_synonyms(vocabulary: Collection[str]) -> dict[str, str]:
    """Map everyday words that are not in `vocabulary`, the words of a graph's relation names, to those that are."""
    return {
        word: name
        for names, words in _RELATION_SYNONYMS.items()
        for name in names.split()
        for word in words.split()
        if name in vocabulary and word not in vocabulary
    }


def is_relational_noun(words: Sequence[str], position: int) -> bool:
    """Whether the word at `position` stands as "mother" does in "the mother of X" or "X's mother"."""
    return words[position + 1 :][:1] == ["of"] or (position > 0 and words[position - 1] == "'s")


def find_verb_phrase(words: Sequence[str]) -> list[int]:
    """Return the positions of the verb and its object in "who composed the music for", or []."""
    is_phrase = len(words) > 4 and words[0] == "who" and words[2] == "the" and words[4] in ("for", "of")
    return [1, 3] if is_phrase and is_verb_form(words[1]) and is_content_word(words[3]) else []


def is_own_date(verb: str, relation_name: str, owner_stems: Collection[str]) -> bool:
    """Whether `verb` asks for a node's plain date, as "when was the order placed" does for "order date"."""
    stems = extract_content_stems(humanize_relation(relation_name))
    return verb in _CREATION_VERBS and stems <= {"date", "time", "year", *owner_stems}


def is_compound_head(word: str) -> bool:
    """Whether `word` after a noun makes it mean something else, as in "population density" but not "phone number"."""
    return word not in _COMPOUND_HEADS and not is_verb_form(word)


def is_superlative(word: str) -> bool:
    return word.endswith("est") and not _NOT_SUPERLATIVE.fullmatch(word)


def classify_operator_word(words: Sequence[str], position: int) -> str:
    """Return the operation that the word at `position` asks for and that no path computes, or ""."""
    word, following = words[position], words[position + 1] if position + 1 < len(words) else ""
    if (word, following) in _IDIOMS or (position and (words[position - 1], word) in _IDIOMS):
        return ""
    if word in _NEGATIONS and not (word == "no" and following.isdigit()):
        return "negation"
    if word in _COMPARISONS or is_superlative(word) or (word in _BOUNDS and following[:1].isdigit()):
        return "ranking or comparison"
    is_second_question = (
        word == "and" and position > 1 and following in ("who", "what", "where", "when", "which", "how")
    )
    return "aggregation or combination" if word in _AGGREGATIONS or is_second_question else ""


def is_foreign(words: Sequence[str]) -> bool:
    """Whether `words`, a question without its names, are in another language than English."""
    letters = [letter for word in words for letter in word if letter.isalpha()]
    if 2 * sum(not unicodedata.name(letter, "").startswith("LATIN") for letter in letters) > len(letters):
        return True
    has_foreign_word = not _FOREIGN_QUESTION_WORDS.isdisjoint(words) or not all(map(str.isascii, letters))
    return has_foreign_word and _QUESTION_WORDS.isdisjoint(words)


class AnswerKind(Enum):
    ANY = auto()
    TIME = auto()
    QUANTITY = auto()
    ENTITY = auto()


def classify_answer_kind(words: Sequence[str]) -> AnswerKind:
    """Return the kind of answer that the question's first interrogative asks for."""
    position = next((index for index, word in enumerate(words) if word in _INTERROGATIVES), len(words))
    first, second = (*words[position : position + 2], "", "")[:2]
    if first == "when" or (first in ("what", "which") and second in ("year", "years", "date", "day", "month")):
        return AnswerKind.TIME
    if first == "how" and (second == "much" or second in _MEASURES):
        return AnswerKind.QUANTITY
    is_leading = position == 0 or (first != "where" and position == len(words) - 1)
    return AnswerKind.ENTITY if first in ("who", "whom", "where") and is_leading else AnswerKind.ANY


def find_answer_noun(words: Sequence[str]) -> int | None:
    """Return the position of the word that names the answer's type: "films" in "which films" and "list all films"."""
    start = next((index for index, word in enumerate(words) if word in _INTERROGATIVES | _REQUESTS), None)
    position = 0 if start is None else start + 1
    while position < len(words) and words[position] in _BEFORE_ANSWER_NOUN:
        position += 1
    if position == len(words) or not is_content_word(words[position]) or words[position + 1 :][:1] == ["'s"]:
        return None
    is_direct = start is not None and position == start + 1
    return None if is_direct and words[start or 0] not in {"what", "which", *_REQUESTS} else position


def is_identity_question(words: Sequence[str]) -> bool:
    """Whether `words`, a question without its name, are no more than "who is"."""
    return set(words) <= _to_set("who what whos whats is are was were 's the a an")


def is_listing_request(before: Sequence[str], noun_and_rest: Sequence[str]) -> bool:
    """Whether the words around a plural type noun add no condition: "list all films", "what films are there"."""
    rest = " ".join(noun_and_rest[1:])
    is_plain = re.fullmatch(
        r"(?:(?:are|is) there|there are|do (?:we|you|i) have|are)? ?(?:in (?:the|this) (?:graph|data))?", rest
    )
    return (
        is_plural(noun_and_rest[0])
        and bool(is_plain)
        and set(before) <= _BEFORE_ANSWER_NOUN | _REQUESTS | {"what", "which", "who"}
    )


def is_yes_no(words: Sequence[str]) -> bool:
    return words[0] in _AUXILIARY.split("|")


def is_noun_position(words: Sequence[str], position: int) -> bool:
    """Whether the word at `position` follows a determiner, so that it starts a noun phrase."""
    return not position or words[position - 1] in _BEFORE_NOUN


class Operator(Enum):
    """What to compute. The first five apply to the ends of a relation path, and the others to the graph's structure."""

    LOOKUP = auto()  # the ends
    VERIFY = auto()  # whether the target is an end
    VERIFY_PAIR = auto()  # the same for "are A and B married", which needs a symmetric relation
    VERIFY_CLASS = auto()  # whether the end, or the topic, "is a" target
    EXISTS = auto()  # whether there is an end
    NEIGHBORS = auto()
    COMMON_NEIGHBORS = auto()
    COMMON_FACTS = auto()  # common neighbors by the same relation
    SHORTEST_PATH = auto()
    ADJACENT = auto()
    REACHABLE = auto()


STRUCTURAL_OPERATORS = frozenset(list(Operator)[5:])


class Intent(NamedTuple):
    """`text` is the question, rewritten to ask for a path's ends. `target` is the placeholder that was removed from it.

    `subject` is what neighbors must be about, and `is_count` asks for the size of the result.
    """

    operator: Operator
    text: str
    is_count: bool = False
    target: str = ""
    subject: str = ""
    is_yes_no: bool = False
    is_directed: bool = False  # "from A to B"
    can_be_container: bool = False  # "in B" may hold through a container of the direct end


PLACEHOLDERS = "".join(map(chr, range(0xE000, 0xE008)))  # private-use characters that stand for names
_NAME = f"[{PLACEHOLDERS}]"
_INTERROGATIVES = _to_set("what which who whom whose when where why how whats whos")
_REQUESTS = _to_set("list name show give find tell")
_BEFORE_ANSWER_NOUN = _to_set("'s is are was were the a an all of me other names name different distinct")
_BEFORE_NOUN = ARTICLES | _REQUESTS | _to_set("which what whose 's this that these those all any some same other its")
_BE = "is|are|was|were"
_AUXILIARY = f"{_BE}|do|does|did|has|have|had|can|will"
_PADDING = (
    r"^(?:\W*(?:hey|hi|hello|ok|okay|so|and|sorry|please|quick question|just curious|i forgot|i wonder|any idea|"
    r"according to the graph|(?:can|could|would|will) you|do you know(?! about)|"
    r"i (?:want|need|would like|'d like) to know|"
    r"(?:tell me|remind me|check)(?= (?:wh|how|if\b)))\b[ ,:]*)+|[ ,]*\b(?:please|thanks|thank you)\W*$"
)
_MEASURES = {
    "big": "size area capacity", "large": "size area capacity", "long": "length duration runtime",
    "high": "height elevation altitude", "tall": "height elevation", "old": "age", "heavy": "weight mass",
    "deep": "depth", "wide": "width", "fast": "speed", "expensive": "price cost", "much": "price cost amount",
}  # fmt: skip
_PATH_STEMS = _to_set("path chain shortest hop step edg length long apart away degre separ reach reachabl")
_COMMON_STEMS = _to_set("common share mutual")


def _match(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE)


def _substitute(pattern: str, replacement: str, text: str) -> str:
    return re.sub(pattern, replacement, text, count=1, flags=re.IGNORECASE)


def remove_placeholders(text: str) -> str:
    return re.sub(_NAME, " ", text)


def _rewrite_count(text: str) -> tuple[str, bool]:
    """Rewrite "how many films" as "what films", and return whether `text` asks for a count."""
    match = _match(r"\bhow many\b|^count(?: the number of)?\b|(?:^|\bthe )(?:total )?(?:number|count) of\b", text)
    if not match:
        return text, False
    text = text[: match.start()] + ("what" if match[0].lower().startswith("how") else "the") + text[match.end() :]
    return _substitute(r"\b(?:in total|total)\b", "", text), True


def _remove_padding(text: str) -> str:
    return re.sub(_PADDING, "", text, flags=re.IGNORECASE).strip()


def parse_path_intent(text: str, relation_stems: set[str]) -> Intent:
    """Classify and rewrite `text`, in which `PLACEHOLDERS` stand for the linked names.

    `relation_stems` are those of the graph's relations and attributes.
    """
    text = _rewrite_measure(_rewrite_roles(_remove_padding(text), relation_stems), relation_stems)
    text = _rewrite_converse(text, relation_stems)
    text = re.sub(
        r"\bof (?=([a-z]+) of\b)", lambda match: "of the " if _is_role(match[1], relation_stems) else "of ", text
    )
    text, is_count = _rewrite_count(text)
    if not is_count and (intent := _parse_yes_no_intent(text.rstrip("?!. "))):
        container = (
            rf"\b(?:in|from|at|on|within|under|(?:part|kind|type|member) of) (?:the )?{re.escape(intent.target)}"
        )
        return intent._replace(is_yes_no=True, can_be_container=bool(_match(container, text)))
    return Intent(Operator.LOOKUP, text, is_count)


def _is_role(word: str, relation_stems: Collection[str]) -> bool:
    """Whether `word` names a relation or a relative, so that "the job of son of X" lacks an article before it."""
    return stem_word(word) in relation_stems or word in map_synonyms({"parent", "child", "spouse", "sibling"})


def _rewrite_converse(text: str, relation_stems: Collection[str]) -> str:
    """Rewrite a question about receiving from someone with the graph's verb for giving to someone."""
    for forms, verbs in _CONVERSE_VERBS.items():
        pairs = [
            pair for pair in (verb.split("/") for verb in verbs.split()) if {*map(stem_word, pair)} & {*relation_stems}
        ]
        if not pairs or any(stem_word(form) in relation_stems for form in forms.split("|")):
            continue
        (verb, past), phrase = pairs[0], rf" (?:{forms}) (?P<object>(?:\w+ )?)from"
        for pattern, replacement in (
            (rf"^(?P<wh>.+?) (?:did|does|has) (?P<end>.+){phrase}\W*$", rf"\g<wh> {past} \g<object>to \g<end>"),
            (
                rf"^(?:did|does|has) (?P<end>.+){phrase} (?P<start>.+?)\W*$",
                rf"did \g<start> {verb} \g<object>to \g<end>",
            ),
            (rf"^(?P<wh>.+?)(?: has| have)?{phrase} (?P<start>.+?)\W*$", rf"\g<wh> did \g<start> {verb} \g<object>to"),
        ):
            if _match(pattern, text):
                return _substitute(pattern, replacement, text)
    return text


def _rewrite_roles(text: str, relation_stems: set[str]) -> str:
    """Spell out "grandson" as two steps and "manager" as "reports to", unless the graph has such a relation."""
    if "report" in relation_stems and relation_stems.isdisjoint({"manag", "boss", "supervis", "supervisor"}):
        for pattern in (
            rf"({_NAME})['\u2019]s (?:manager|boss|supervisor)\b",
            rf"the (?:manager|boss|supervisor) of ({_NAME})",
        ):
            text = _substitute(pattern, r"the person \1 reports to", text)
    if "spous" in relation_stems:
        text = _substitute(r"\b(?:other|better) half\b", "spouse", text)
    match = _match(r"\bgrand(\w+)( of\b)?", text)
    if not match or any(stem.startswith("grand") for stem in relation_stems):
        return text
    word, synonyms = match[1].lower(), map_synonyms({"parent", "child"})
    noun = "parent" if word in ("ma", "pa", "parent", "parents") else "child" if "child" in word else synonyms.get(word)
    if noun is None or (noun == "parent" and "parent" not in relation_stems):
        return text
    return (
        text[: match.start()] + (f"{noun} of the {noun} of" if match[2] else f"{noun}'s {noun}") + text[match.end() :]
    )


def _rewrite_measure(text: str, relation_stems: Collection[str]) -> str:
    """Rewrite "how tall is X" as "what is the height of X", with the noun that the graph uses."""
    nouns, match = "", _match(rf"^how (\w+) (?:{_BE}) (?P<subject>.+)", text)
    if match:
        nouns = _MEASURES.get(match[1].lower(), "")
    if not nouns and (
        match := _match(rf"^(?:{_BE}) (?P<subject>.+?) (?:a )?(?:fe|wo)?(?:male|man) or .*\b\w*ma[nl]", text)
    ):
        nouns = "gender sex"
    if not nouns and (match := _match(r"^what (?:does|did) (?P<subject>.+) do(?: for a living)?\W*$", text)):
        nouns = "profession occupation job"
    if not nouns and "live" not in relation_stems and "resid" not in relation_stems:
        people = r"^(?:how many|(?:what is )?the number of|number of) (?:people|inhabitants|residents|citizens)"
        verb = r"(?:(?:live|lived|reside|stay|are there|are)? ?in|does)"
        match, nouns = _match(rf"{people} {verb} (?P<subject>.+?)(?: have)?\W*$", text), "population"
    noun = next((noun for noun in nouns.split() if stem_word(noun) in relation_stems), None)
    return f"what is the {noun} of {match['subject']}" if match and noun else text


def parse_structural_intent(text: str, unplaced: str, is_homogeneous: bool) -> Intent | None:
    """Recognize a question about neighbors or paths. `unplaced` are the placeholders of nodes that `text` lacks.

    In a graph that `is_homogeneous`, with one relation, any one noun may stand for the nodes.
    """
    text, is_count = _rewrite_count(_remove_padding(text))
    num_names, subject = len(re.findall(_NAME, text + unplaced)), ""
    is_directed = bool(_match(rf"\bfrom\b.*{_NAME}.*\bto\b", text))
    if num_names == 1 and (match := _match(rf"\b(?:is|are) (?:about|on) ([^{PLACEHOLDERS}]+)$", text)):
        text, subject = text[: match.start()], match[1]
    text = re.sub(rf"\b(?:paper|page|article|user|node)s? (?={_NAME})", "", text, flags=re.IGNORECASE)
    words = [word.text for word in split_words(text)]
    stems = {stem_word(word) for word in words if is_content_word(word) and word not in FILLER_WORDS}
    stems -= {"relationship", "direct", "two"}
    is_yes_no = bool(_match(rf"^(?:{_AUXILIARY})\b", text))
    has_link_word = not LINK_STEMS.isdisjoint(stems) or "relationship" in words
    other_stems = stems - LINK_STEMS - _PATH_STEMS - _COMMON_STEMS
    if is_homogeneous:
        other_stems -= {"paper", "page", "articl"}
    if not all(is_plural(word) and not is_verb_form(word) for word in words if stem_word(word) in other_stems):
        return None
    if len(other_stems) > is_homogeneous or any(
        classify_operator_word(words, index) for index, word in enumerate(words) if word not in ("between", "shortest")
    ):
        return None
    if num_names == 1 and not is_yes_no and not stems & _COMMON_STEMS:
        if stems == {"degre"} or (is_count and stems == {"edg"}):
            return Intent(Operator.NEIGHBORS, text, True) if is_homogeneous or is_count else None
        is_request = is_count or not has_open_cue(text)
        if has_link_word and is_request and not stems & _PATH_STEMS and not PERSON_NOUNS.intersection(words[:2]):
            return Intent(Operator.NEIGHBORS, text, is_count, subject=subject)
    if num_names != 2:
        return None
    if stems & _COMMON_STEMS or (has_link_word and "both" in words):
        operator = Operator.COMMON_NEIGHBORS if has_link_word else Operator.COMMON_FACTS
        return Intent(operator, text, is_count, is_yes_no=is_yes_no)
    if other_stems:
        return None
    if is_yes_no:
        is_direct = "directly" in words or not stems.isdisjoint({"edg", "neighbor", "neighbour", "adjac", "link"})
        has_path_word = bool(stems & _PATH_STEMS)
        if has_link_word or has_path_word:
            return Intent(Operator.ADJACENT if is_direct else Operator.REACHABLE, text, is_directed=is_directed)
    elif has_link_word or stems & {"path", "chain"} or (is_count and stems & _PATH_STEMS):
        return Intent(
            Operator.SHORTEST_PATH, text, is_count or bool(stems & {"length", "long"}), is_directed=is_directed
        )
    return None


def _parse_yes_no_intent(text: str) -> Intent | None:
    """Rewrite "was A born in B" as "what was A born in", with the target B."""
    names = re.findall(_NAME, text)
    if match := _match(r"^(?:if|whether|is it (?:true|correct|the case) that) ", text):
        if len(names) < 2:
            return Intent(Operator.EXISTS, "what " + text[match.end() :])
        return Intent(Operator.VERIFY, text[match.end() :].replace(names[-1], "what"), target=names[-1])
    if not _match(rf"^(?:{_AUXILIARY})\b", text):
        return None
    match = _match(rf"^(?:{_BE}) (.*{_NAME}.*?) an? ({_NAME}|[\w-]+)$", text)
    if match and (match[2] in PLACEHOLDERS or match[1] in PLACEHOLDERS):
        return Intent(Operator.VERIFY_CLASS, f"what is {match[1]}", target=match[2])
    if len(names) < 2:
        return Intent(Operator.EXISTS, "what " + _substitute(r"\bany(?:one|body|thing)?\b", "", text))
    if match := _match(rf"^(\w+) ({_NAME}) and ({_NAME}) (.+)", text):
        auxiliary = {"are": "is", "were": "was", "do": "does"}.get(match[1].lower(), match[1])
        rest = _substitute(r"\b(?:each other|one another)$", "", match[4])
        return Intent(Operator.VERIFY_PAIR, f"what {auxiliary} {match[2]} {rest}", target=match[3])
    is_predicate_noun = _match(
        rf"^(?:{_BE}) (?:the )?{_NAME} (?:(?:the|an?|one) .* )?(?:.*\bof .*{_NAME}|{_NAME} ?['\u2019])", text
    )
    target = names[0] if is_predicate_noun else names[-1]
    text = _substitute(rf"(?:\b(?:the|an?) (?:[a-z]+ )?)?{target}", "", text)
    return Intent(Operator.VERIFY, "what " + " ".join(text.split()), target=target)
