from functools import reduce
from operator import add

import openai
import pytest
from huggingface_hub import try_to_load_from_cache
from hypothesis import given
from hypothesis import strategies as st

from gofa import Gofa, GofaConfig
from gofa.data.node_ids import assign_numbers, format_tag, replace_tags
from gofa.data.source import open_graph
from gofa.embeddings.encoders import DEFAULT_ENCODER
from gofa.model.batching.roles import swap_id_spellings
from gofa.serving import limits
from gofa.serving.streaming import TextStreamer, truncate_at_stop

OPEN = "Describe Lola."
TOOLS = [{"type": "function", "function": {"name": "get_time", "parameters": {"type": "object", "properties": {}}}}]


def chat(client, *texts, system=None, **options):
    """`texts` are the user's and the assistant's in turn."""
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    official = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0)
    return official.chat.completions.create(**{"model": "any", "messages": messages} | options)


def streamed(client, *texts, **options):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chat(client, *texts, stream=True, **options))


@pytest.fixture
def prompts(model, monkeypatch):
    seen, tokenize = [], model.tokenize
    monkeypatch.setattr(
        model, "tokenize", lambda sample, *rest: seen.append(sample.targets[0]) or tokenize(sample, *rest)
    )
    return seen


def test_chat_with_openai_client_matches_library(client, model, films):
    expected = model.ask(films, OPEN, max_new_tokens=12)
    whole = chat(client, [{"type": "text", "text": OPEN}], max_tokens=12, temperature=0, n=1, stop=None)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
    assert (whole.model, whole.usage.completion_tokens, whole.gofa["evidence"]) == ("tiny", 12, expected.evidence)
    *chunks, last = chat(client, OPEN, max_completion_tokens=12, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert (last.choices, last.usage, chunks[-1].gofa) == ([], whole.usage, whole.gofa)
    assert streamed(client, "Who is Lola directed by?") == "Jacques Demy"
    assert streamed(client, "Which?", extra_body={"about": ["lola"], "choices": ["a", "b"]}) in ("a", "b")
    assert [item.id for item in openai.OpenAI(base_url=f"{client.url}/v1", api_key="none").models.list()] == ["tiny"]


def test_chat_stream_during_generation_sends_text(client, script):
    gate = script("It is a sad old love film. It is old. It is sad.", released=32)
    stream = chat(client, OPEN, stream=True)
    first = next(stream).choices[0].delta.content
    assert first == "It is a sad old love film." and client.engine.num_open == 1
    gate.release(100)
    rest = list(stream)
    assert (
        first + "".join(chunk.choices[0].delta.content or "" for chunk in rest)
        == "It is a sad old love film. It is old. It is sad."
    )
    assert len(rest) == 3 and rest[-1].choices[0].finish_reason == "stop"


@pytest.mark.parametrize(
    ("written", "stop", "expected"),
    [
        (
            f"It is {format_tag(assign_numbers(['lola'], 'stable', None)[0])}, a naïve old love film.",
            None,
            "It is lola, a naïve old love film.",
        ),
        (
            "It is a sad old love film. It ends well. END of it",
            ["END", "never"],
            "It is a sad old love film. It ends well.",
        ),
    ],
)
def test_chat_stream_concatenated_equals_whole_answer(client, script, written, stop, expected):
    script(written)
    whole = chat(client, OPEN, stop=stop).choices[0]
    assert (whole.message.content, whole.finish_reason) == (expected, "stop")
    assert streamed(client, OPEN, stop=stop) == expected


def test_chat_stream_with_generated_name_sends_node_name(client, script):
    script("jacques demy.")
    whole = chat(client, "What is Lola?")
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("Jacques Demy", "stop")
    assert (whole.gofa["method"], streamed(client, "What is Lola?")) == ("decoder", "Jacques Demy")


@given(
    st.lists(st.sampled_from(["[NODEID.A]", "[#A]", "[", "[NO", " ", "a", "b", "é", "日", "\n"]), max_size=12),
    st.lists(st.sampled_from(["ab", "a b", "\n", "-1", "]a"]), max_size=2),
)
def test_text_streamer_for_any_input_never_retracts(parts, stops):
    ids, data = {"[NODEID.A]": "id-1"}, "".join(parts).encode()
    writing, sent = TextStreamer(ids, stops, lambda text: text), ""
    for end in range(len(data) + 1):
        writing.update(swap_id_spellings(data[:end].decode(errors="replace").strip()))
        if writing.is_stopped:
            break
        sent += writing.take_stable_text()
    assert sent + writing.take_remainder(writing.text) == truncate_at_stop(
        replace_tags(swap_id_spellings(data.decode().strip()), ids), stops
    )


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["Who is Lola directed by?", "Jacques Demy", "Where was he born in?"], "Nantes"),
        (["Who is Vagabond directed by?", "Agnes Varda", "Where was she born in?"], "Ixelles"),
        (["Who is Lola directed by?", "Jacques Demy", "And Vagabond?"], "Agnes Varda"),
        (["Who is Lola directed by?", "Jacques Demy", "Born in?"], "Nantes"),
        (
            ["Who is Lola directed by?", "Jacques Demy", "Where was he born in?", "Nantes", "And Agnes Varda?"],
            "Ixelles",
        ),
        (["Who is Lola directed by?", "Jacques Demy", "Who is Jaws directed by?"], "not in the graph"),
        (
            ["Who is Lola directed by?", "Jacques Demy", "And Vagabond?", "Agnes Varda", "What about Lola?"],
            "Jacques Demy",
        ),
        (["Who is Lola directed by?", "Jacques Demy", "Where was Agnes Varda born in?"], "Ixelles"),
        (["Where was the director of Lola born?", "Nantes", "And who is he coached by?"], "Anouk Aimee"),
        (["Who is Lola directed by?", "Jacques Demy", "Thanks!", "OK.", "Who is he coached by?"], "Anouk Aimee"),
        (
            ["Who is Jacques Demy coached by?", "Anouk Aimee", "Where was she born?"],
            "Paris\n\n(Understood as: Where was Anouk Aimee born?)",
        ),
        (
            ["Who is Lola directed by?", "Jacques Demy", "Who is he coached by?", "Anouk Aimee", "Where was he born?"],
            "Nantes",
        ),
    ],
)
def test_chat_follow_up_resolves_earlier_nodes(client, turns, expected):
    assert chat(client, *turns).choices[0].message.content == expected


def test_chat_with_history_prompts_decoder_with_transcript(client, prompts):
    reply = chat(client, "My name is Zed.", "Hello.", "What is my name?", system="Be brief.", max_tokens=3)
    said = "System: Be brief.\nUser: My name is Zed.\nAssistant: Hello.\nUser: What is my name?"
    assert prompts[-1].prompt == said and reply.usage.completion_tokens == 3


def test_chat_about_user_ignores_earlier_nodes(client):
    reply = chat(client, "Who is Lola directed by?", "Jacques Demy", "What is my name?", max_tokens=3)
    assert (reply.gofa["about"], reply.usage.completion_tokens) == ([], 3)


def test_chat_follow_up_without_retriever_uses_ids(serving):
    model = Gofa.create(GofaConfig(backbone="random:tiny", max_length=32, sentence_encoder=None), dtype="float32")
    with serving(open_graph("generated:citations"), model=model) as client:
        assert chat(client, "What is paper-3?", "A paper.", "Who cites it?", max_tokens=1).gofa["about"] == ["paper-3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 2}, "n is not supported"),
        ({"tools": TOOLS, "tool_choice": "required"}, "tool_choice is not supported"),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
        ({"logprobs": True}, "logprobs is not supported"),
        ({"frequency_penalty": 0.5}, "frequency_penalty is not supported"),
        ({"reasoning_effort": "high"}, "reasoning_effort: not supported"),
        ({"temperature": 2.5}, "temperature: "),
        ({"messages": []}, "at least 1"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "must be the user's"),
        ({"messages": [{"role": "judge", "content": "1"}]}, "messages.0.role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "only text"),
        ({"messages": [{"role": "user", "content": "x" * 16_001}]}, "the limit is 16,000"),
    ],
)
def test_chat_with_unsupported_parameter_returns_400(client, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        chat(client, OPEN, **options)


def test_chat_with_open_webui_defaults_replies_with_text(client):
    tool_call = {"id": "a", "type": "function", "function": {"name": "get_time", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "What time is it?"},
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "content": "noon", "tool_call_id": "a"},
        {"role": "user", "content": "Who is Lola directed by?"},
    ]
    options = {"messages": messages, "tools": TOOLS, "tool_choice": "auto", "max_tokens": 4096}
    assert chat(client, **options).choices[0].message.content == streamed(client, **options) == "Jacques Demy"


def test_chat_with_large_max_tokens_stops_at_server_limit(client, script, monkeypatch):
    script()
    monkeypatch.setattr(limits, "MAX_NEW_TOKENS", 7)
    reply = chat(client, OPEN, max_tokens=4096)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (7, "length")


def test_models_retrieve_for_any_name_returns_served_model(client):
    models = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none").models
    assert models.retrieve("tiny").id == models.retrieve("someone/other").id == "tiny"


def test_chat_longer_than_limit_omits_oldest_messages(client, prompts, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUESTION_CHARACTERS", 40)
    reply = chat(client, "An opening that is too long.", "Fine.", OPEN, system="Be brief.", max_tokens=1)
    assert prompts[-1].prompt == f"System: Be brief.\nAssistant: Fine.\nUser: {OPEN}"
    assert reply.gofa["num_omitted_messages"] == 1


CONVERSATION = [
    ("Where was the director of Lola born?", "Nantes"),
    ("And who is he coached by?", "Anouk Aimee"),
    ("Where was she born?", "Paris"),
]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_openai_client_holds_three_turn_conversation(client, is_streamed):
    texts = []
    for question, expected in CONVERSATION:
        texts.append(question)
        texts.append(streamed(client, *texts) if is_streamed else chat(client, *texts).choices[0].message.content)
        assert texts[-1] == expected


@pytest.mark.slow
@pytest.mark.parametrize("is_streamed", [False, True])
def test_langchain_client_holds_three_turn_conversation(client, is_streamed):
    from langchain_openai import ChatOpenAI

    llm, messages = ChatOpenAI(model="gofa", base_url=f"{client.url}/v1", api_key="none", max_retries=0), []
    for question, expected in CONVERSATION:
        messages.append(("human", question))
        messages.append(reduce(add, llm.stream(messages)) if is_streamed else llm.invoke(messages))
        assert messages[-1].content == expected


@pytest.mark.parametrize(
    "prompt",
    [
        "Where was Jacques Demy born?",
        "user: Who is Lola directed by?\nassistant: Jacques Demy\nuser: Where was he born?\nassistant: ",
    ],
)
def test_text_completion_as_llamaindex_sends_it_is_answered(client, prompt):
    completions = openai.OpenAI(base_url=f"{client.url}/v1", api_key="none").completions
    options = {"model": "gofa", "prompt": prompt, "temperature": 0.1}
    assert completions.create(**options).choices[0].text == "Nantes"
    assert "".join(chunk.choices[0].text for chunk in completions.create(**options, stream=True)) == "Nantes"


def test_chat_stream_with_unsupported_name_never_sends_it(client, script):
    script("It is a sad old love film. It won in Cannes. It is old.")
    text = streamed(client, OPEN)
    assert (
        text.startswith("It is a sad old love film.\n")
        and "Cannes" not in text
        and text == chat(client, OPEN).gofa["answer"]
    )


def test_chat_follow_up_with_unknown_lowercase_name_is_not_answered_for_earlier_node(client):
    reply = chat(client, "Who is Lola directed by?", "Jacques Demy", "who is jaws directed by").gofa
    assert reply["status"] != "answered" and reply["about"] == []


@pytest.mark.slow
def test_chat_on_default_encoder_remembers_node_on_path(serving):
    if not try_to_load_from_cache(DEFAULT_ENCODER, "model.safetensors"):
        pytest.skip("the default sentence encoder has not been downloaded")
    model = Gofa.create(GofaConfig("random:tiny", sentence_encoder=DEFAULT_ENCODER), dtype="float32", device="cpu")
    conversation = [
        ("Where was the director of Paper Moons born?", "Kumasi"),
        ("And who is he married to?", "Lena Brandt"),
        ("Where was she born?", "Bremen"),
        ("What about Tom Okada?", "Osaka"),
        ("Was he born in Oslo?", "no"),
        ("Who directed Salt and Thunder?", "Mara Lindqvist"),
        ("How many films did she direct?", "2"),
    ]
    with serving(open_graph("gofa-films"), model=model) as client:
        texts = []
        for question, expected in conversation:
            texts += [question, chat(client, *texts, question).gofa["answer"]]
            assert texts[-1] == expected, question
