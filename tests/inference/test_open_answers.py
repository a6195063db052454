"""The check of generated answers, and the quotations that replace unsupported ones."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa import Gofa, GofaConfig, Graph
from gofa.inference.answers import build_answers, get_final_prefix
from gofa.inference.requests import RequestBuilder
from gofa.inference.sentences import find_sentence_ends, split_sentences
from gofa.retrieval.result import RetrievalResult

TEXTS = {
    "p1": "Glacier Retreat. We measured 1,200 glaciers in Norway with radar. Ada Birch saw: the ice thins by 2.5 m.",
    "p2": "Radar Sounding. Airborne radar maps the bedrock under the ice of Greenland. The survey took six summers.",
    "p3": "Meltwater Lakes. Lakes of meltwater drain through the ice within hours, as Carl Stone filmed in 2008.",
    "p4": "Snow Physics. Snow turns into ice as its grains sinter under their weight. Link analysis plays no part.",
    "p5": "Violin Making. Spruce plates are carved and then tuned by tapping them, in a workshop in Cremona.",
}
EDGES = [("p2", "p1"), ("p3", "p1"), ("p1", "p4"), ("p2", "p4")]  # from the citing paper to the cited one
GRAPH = Graph.from_records(
    [{"id": name, "text": text} for name, text in TEXTS.items()],
    [{"source": source, "target": target, "text": "cites"} for source, target in EDGES],
    directed=True,
)


@pytest.fixture(scope="module")
def model():
    """Its retriever takes every question for an open one."""
    model = Gofa.create(GofaConfig("random:tiny", max_length=16), dtype="float32", device="cpu")
    model.retriever.find = lambda graph, question, about, *_: RetrievalResult(tuple(about or range(3)), ())
    return model


def prepare_request(model, question, about):
    builder = RequestBuilder(GRAPH, {"retriever": model.retriever}, model.record)
    return builder.build_request(*builder.build_questions(question, about, None, None)).prepare(0)


def answer_with(model, generated, question="Summarise this paper.", about="p1"):
    return build_answers(model, [prepare_request(model, question, about)], generated={(0, 0): generated})[0]


def parse_quotations(answer):
    """Return the quoted ids, after checking that each quotation is verbatim."""
    quotations = re.findall(r'^- "(.*)" \[(\w+)\]$', answer, re.MULTILINE)
    assert answer.is_quotation and all(
        sentence in TEXTS[node] and node in answer.nodes for sentence, node in quotations
    )
    return {node for _, node in quotations}


@pytest.mark.parametrize(
    "generated",
    [
        "It measures 1200 glaciers in Norway. However, the ice thins by 2.5 m, says Ada Birch.",
        "1. Glaciers shrink.\n2. Radar shows it well.",
        "The paper is about thinning glaciers, like those of Greenland, and radar.",  # a neighbor's text was read too
    ],
)
def test_check_supported_answer_is_kept(model, generated):
    answer = answer_with(model, generated)
    assert (answer, answer.status, answer.method, answer.is_quotation) == (generated, "answered", "decoder", False)


@pytest.mark.parametrize(
    "generated",
    [
        "It measures glaciers in Sweden.",
        "Sweden has glaciers.",
        "It measures 1,300 glaciers.",
        "The ice thins by 2.6 m.",
        "It measures twelve glaciers.",
        "The author is Ada Stone.",  # both words were read, but not together
        "It was written in Cremona.",  # in the graph, but not read
        "See [NODEID.ZZZ] on glaciers.",
        "Yes, the glaciers shrink.",
        "Summarise this paper.",
        "Can you summarise the paper?",
        "glaciers.",
        "Glacier Retreat",
        "Airborne radar maps the bedrock under the ice of Greenland.",  # another paper's sentence
        "",
    ],
)
def test_check_unsupported_answer_or_echo_is_replaced_by_quotations(model, generated):
    answer = answer_with(model, generated)
    assert answer.startswith("Quotations from the graph:\n") and parse_quotations(answer) == {"p1"}


def test_check_keeps_sentences_before_unsupported_one_and_cuts_loops(model):
    answer = answer_with(model, "The glaciers shrink, as radar shows. Zorblat proved it. The ice thins.")
    assert answer.startswith("The glaciers shrink, as radar shows.\nQuotations from") and "Zorblat" not in answer
    assert (
        answer_with(model, "The glaciers shrink. The glaciers shrink. The glac", "What happens?")
        == "The glaciers shrink."
    )


@pytest.mark.parametrize(
    ("question", "heading", "expected"),
    [
        ("Summarise the papers that cite this one.", "the 2 nodes with an edge to p1", {"p2", "p3"}),
        ("Describe the work citing Glacier Retreat.", "the 2 nodes with an edge to p1", {"p2", "p3"}),
        ("Summarise the papers that it is cited by.", "the 2 nodes with an edge to p1", {"p2", "p3"}),
        ("Summarise the papers that this one cites.", "the 1 node with an edge from p1", {"p4"}),
        ("Summarise the papers cited by p1.", "the 1 node with an edge from p1", {"p4"}),
        ("What are its neighbours about?", "the 3 nodes linked to p1", {"p2", "p3", "p4"}),
    ],
)
def test_neighbor_summary_that_recites_subject_quotes_each_neighbor(model, question, heading, expected):
    answer = answer_with(model, TEXTS["p1"], question)
    assert answer.startswith(f"Quotations from {heading}:") and parse_quotations(answer) == expected


def test_neighbor_summary_is_kept_only_if_it_covers_several_neighbors(model):
    question, summary = "Summarise the papers that cite this one.", "They use radar on bedrock, and drain lakes."
    assert answer_with(model, summary, question) == summary
    assert parse_quotations(answer_with(model, TEXTS["p2"], question)) == {"p2", "p3"}
    assert answer_with(model, summary, question, "p3") == "The graph has no node with an edge to p3."


def test_link_word_inside_term_of_subject_does_not_ask_for_neighbors(model):
    assert answer_with(model, "It plays no part.", "What of its link analysis?", "p4") == "It plays no part."


def test_comparison_lists_shared_terms_and_structure(model):
    answer = answer_with(model, TEXTS["p1"], "What do these two share?", ["p1", "p2"])
    terms, link, common = answer.splitlines()[:3]
    assert {*terms.removeprefix("Terms in both texts: ").rstrip(".").lower().split(", ")} <= {"radar", "ice"}
    assert (link, common) == ("An edge links the two nodes.", "Common neighbors (1): p4.")
    assert parse_quotations(answer) == {"p1", "p2"}
    assert answer_with(model, "", "Compare them.", ["p3", "p5"]).startswith("The texts share no key term.\nQuotations:")


def test_question_without_subject_quotes_one_sentence_per_node_or_is_declined(model):
    answer = answer_with(model, "", "Give an overview of research on ice.", [])
    assert parse_quotations(answer) == {"p1", "p2", "p3"} and len(answer.splitlines()) == 4
    assert answer_with(model, "", "Give an overview of research on volcanoes.", []).status == "unsupported"


def test_two_named_nodes_are_compared_only_on_request(model):
    assert answer_with(model, "", "Compare Glacier Retreat and Radar Sounding.", []).startswith("Terms in both")
    assert answer_with(model, "", "Explain radar sounding of Glacier Retreat.", []).startswith("Quotations from the g")


def test_ask_method_decoder_skips_check(model, monkeypatch):
    monkeypatch.setattr(model, "generate", lambda samples, _: [["In Sweden."] for _ in samples])
    assert model.ask(GRAPH, "Summarise it.", "p1").is_quotation
    assert model.ask(GRAPH, "Summarise it.", "p1", method="decoder") == "In Sweden."


PIECES = [
    "The ice thins",
    "Norway",
    "Sweden",
    "2.5",
    "2",
    "Summarise this paper",
    "Glacier Retreat",
    ".",
    " ",
    ". ",
    "\n",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=10),
    st.sampled_from(["Summarise it.", "What happens?", "Describe its neighbours."]),
)
def test_final_prefix_of_every_partial_text_starts_final_answer(model, pieces, question):
    request, text = prepare_request(model, question, "p1"), "".join(pieces).strip()
    (answer,) = build_answers(model, [request], generated={(0, 0): text})
    assert all(answer.startswith(get_final_prefix(request, text[:length])) for length in range(len(text) + 1))


def test_final_prefix_releases_each_supported_sentence(model):
    request = prepare_request(model, "What happens?", "p1")
    assert get_final_prefix(request, "The ice thins. In Swe") == "The ice thins."


def test_split_sentences_keeps_abbreviations_and_numbers():
    sentences = ["J. Smith et al. saw 2.5 m, e.g. in St. Louis.", 'Was it "ice"?', "1. Yes!", "Then 2008."]
    assert split_sentences("{} {}\n{} {}".format(*sentences)) == sentences


@given(st.text("Ab1. !\n)", max_size=12), st.text("Ab1. !\n)", max_size=4))
def test_sentence_ends_are_stable_under_continuation(text, continuation):
    ends = find_sentence_ends(text)
    assert find_sentence_ends(text + continuation)[: len(ends)] == ends
