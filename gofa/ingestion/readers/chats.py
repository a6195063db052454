"""Chat logs: each conversation becomes a chain of messages, the user's and the assistant's in turn."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gofa.errors import GofaError
from gofa.graphs.building.builder import write_graph
from gofa.graphs.building.rows import abbreviate
from gofa.graphs.splits import hash_splits
from gofa.graphs.storage import SPLITS, StoredGraph
from gofa.ingestion.readers.assembly import write_logged_graph
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.records import NumberedRecords, convert_records
from gofa.ingestion.readers.shards import Shard, infer_shard_splits
from gofa.ingestion.readers.tables import fold_name, normalize_columns

EDGE_TEXTS = (
    "Target sentence answer the instruction in the source sentence.",
    "Target sentence is an instruction followed by the source answer.",
)
_MESSAGE_KEYS = ("messages", "conversations", "conversation")
_RATING_KEYS = ("label", "kto_tag")
_USED_KEYS = (*_MESSAGE_KEYS, "id", "conversation_id", "split", "system", "prompt", "completion", "chosen", "rejected")
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}
_ROLES |= {"system": "system", "developer": "system"}
_ROLES |= dict.fromkeys(("tool", "function", "function_call", "tool_call", "observation", "ipython"), "tool")


class Conversation(NamedTuple):
    """`messages` are dicts with `role` and `content`. Without an `id`, its number in the stream is its id."""

    id: str | None
    messages: Any
    split: str | None = None
    origin: str = "conversations"
    row: int = 0

    def make_error(self, message: str) -> GofaError:
        return GofaError(f"{self.origin}, row {self.row}: {message}")


def is_chat(record: Mapping[str, Any]) -> bool:
    keys = set(map(fold_name, record))
    return not keys.isdisjoint(_MESSAGE_KEYS) or keys >= {"chosen", "rejected"} or keys >= {"prompt", "completion"}


def read_chats(shards: list[Shard], options: ReadOptions) -> StoredGraph:
    left_out: Counter[str] = Counter()

    def iter_conversations() -> Iterator[Conversation]:
        for shard, split in zip(shards, infer_shard_splits(shards), strict=True):
            for row, record in shard.read_records(options.encoding):
                fields = {fold_name(key): value for key, value in record.items()}
                name = fields.get("id", fields.get("conversation_id"))
                name = None if name is None else str(name)
                conversation = Conversation(name, [], fields.get("split", split), shard.origin, row)
                left_out["rejected answers"] += bool(fields.get("rejected"))
                if any(fold_name(fields.get(key)) == "false" for key in _RATING_KEYS):
                    left_out["conversations that are marked as bad"] += 1
                else:
                    yield conversation._replace(messages=_extract_messages(fields, conversation))

    _, first = next(shards[0].read_records(options.encoding), (0, {}))
    flags = [key for key, value in first.items() if fold_name(value) in ("true", "false")]
    rating_keys = [key for key in flags if fold_name(key) in _RATING_KEYS]
    read_as = [f"{shards[0].origin}: chats{shards[0].describe_unused([*_USED_KEYS, *rating_keys], options)}"]
    return write_logged_graph(options, read_as=read_as, **_make_builder_arguments(iter_conversations(), left_out))


def _extract_messages(fields: dict[str, Any], conversation: Conversation) -> Any:
    """The system prompt, the messages, and the chosen answer, which may repeat them."""

    def to_messages(value: Any, role: str) -> Any:
        value = {"role": role, "content": value} if isinstance(value, str) else value
        return [value] if isinstance(value, dict) else value

    messages = next((fields[key] for key in _MESSAGE_KEYS if key in fields), to_messages(fields.get("prompt"), "user"))
    if answer := fields.get("chosen") or fields.get("completion"):
        if isinstance(answer, str) and not messages:
            raise conversation.make_error("the chosen answer is one text, with no prompt or messages beside it")
        answer, messages = to_messages(answer, "assistant"), messages or []
        if not isinstance(answer, list) or not isinstance(messages, list):
            raise conversation.make_error(f"the chosen answer {abbreviate(answer)} does not follow a list of messages")
        roles = [_parse_message(message, conversation, Counter())[0] for message in (*answer[:1], *messages[-1:])]
        # A last answer among the messages is the one that the chosen answer replaces.
        history = messages[:-1] if roles[1:] == ["assistant"] else messages
        messages = [*history, *answer] if roles[0] == "assistant" else answer
    has_system = isinstance(fields.get("system"), str) and fields["system"].strip() and isinstance(messages, list)
    return [*to_messages(fields["system"], "system"), *messages] if has_system else messages


def _parse_message(message: Any, conversation: Conversation, left_out: Counter[str]) -> tuple[str, str]:
    fields = {fold_name(key): value for key, value in message.items()} if isinstance(message, Mapping) else {}
    role, content = fields.get("role", fields.get("from")), fields.get("content", fields.get("value"))
    if fold_name(role) not in _ROLES:
        raise conversation.make_error(f"{abbreviate(message)} has no role of user, assistant, system or tool")
    if isinstance(content, list):
        pieces = [_get_part_text(piece) if isinstance(piece, Mapping) else piece for piece in content]
        left_out["images and other content that is not text"] += sum(not isinstance(piece, str) for piece in pieces)
        content = "\n".join(piece for piece in pieces if isinstance(piece, str))
    if not isinstance(content, str | None):
        raise conversation.make_error(f"the content {abbreviate(content)} is not text")
    return _ROLES[fold_name(role)], (content or "").strip()


def _get_part_text(part: Mapping[str, Any]) -> Any:
    return part.get("text", part.get("value") if part.get("type") == "text" else None)


def _merge_turns(conversation: Conversation, left_out: Counter[str]) -> tuple[list[str], str]:
    """The texts of complete rounds, and the first user message. System messages join the next user turn."""
    if not isinstance(conversation.messages, list):
        raise conversation.make_error(f"messages is {abbreviate(conversation.messages)}, not a list")
    turns: list[list[str]] = []
    instructions: list[str] = []
    opening = ""
    for message in conversation.messages:
        role, text = _parse_message(message, conversation, left_out)
        if role == "tool" or not text:
            left_out["tool messages" if role == "tool" else "messages without text"] += 1
        elif role == "system":
            instructions.append(text)
        elif role == "assistant" and not turns:
            left_out["assistant messages before the user's first"] += 1
        else:
            if len(turns) % 2 == (role == "assistant"):
                turns.append([])
            if role == "user":
                turns[-1] += instructions
                instructions, opening = [], opening or text
            turns[-1].append(text)
    left_out["unanswered messages at the end"] += len(instructions) + (len(turns.pop()) if len(turns) % 2 else 0)
    left_out["conversations without an answer"] += not turns
    return ["\n\n".join(turn) for turn in turns], opening


def _hash_split(key: str) -> str:
    digest = hashlib.sha256(key.encode(errors="replace")).digest()
    return SPLITS[hash_splits(np.frombuffer(digest, "<u8", 1)).item()]


def build_chats(conversations: Iterable[Conversation], **options: Any) -> StoredGraph:
    """`options` are those of `write_graph`."""
    return write_graph(**_make_builder_arguments(conversations, Counter()), **options)


def _make_builder_arguments(conversations: Iterable[Conversation], left_out: Counter[str]) -> dict[str, Any]:
    """The builder's arguments. A message's id is `CONVERSATION/TURN`, from 0.

    A conversation without a split gets one from its id, or from its opening message if it has no id either, so that
    copies of it stay together.
    """
    lengths: list[int] = []

    def iter_messages(numbered: Iterable[tuple[int, Conversation]]) -> NumberedRecords:
        for number, conversation in numbered:
            turns, opening = _merge_turns(conversation, left_out)
            name = conversation.id or str(number)
            split = str(conversation.split or _hash_split(conversation.id or opening))
            for turn, text in enumerate(turns):
                yield conversation.row, {"id": f"{name}/{turn}", "text": text, "part": name, "split": split}
            if turns:
                lengths.append(len(turns))

    def iter_nodes() -> Iterator[pa.Table]:
        for origin, numbered in groupby(enumerate(conversations, 1), lambda entry: entry[1].origin):
            for table in convert_records(iter_messages(numbered), origin, ["id", "text", "part", "split"]):
                yield normalize_columns(table, "text")
        if not lengths:
            raise GofaError("no conversation has a user message that the assistant answers")

    def iter_edges() -> Iterator[pa.Table]:
        sources = np.delete(np.arange(sum(lengths)), np.cumsum(lengths) - 1)
        yield pa.table({"source": sources, "target": sources + 1, "relation": sources % 2})

    tables = {"nodes": iter_nodes(), "edges": iter_edges(), "relations": pa.table({"text": EDGE_TEXTS})}
    return tables | {"directed": True, "is_chat": True, "left_out": left_out}
