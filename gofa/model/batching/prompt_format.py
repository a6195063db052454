"""The fixed tokens around texts and questions. A checkpoint stores those that it was trained with."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from gofa.errors import GofaError

PLACEHOLDER = "GOFAMESSAGE"
PLAIN_TEMPLATE = f"Question: {PLACEHOLDER}\nAnswer:"
REPLY_PLACEHOLDER = "GOFAREPLY"
# Some templates print today's date, which would change a model's prompts and fingerprint overnight.
TEMPLATE_DATE, DATE_CALL = datetime(2025, 1, 1), re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
OPEN_REASONING_TAG = re.compile(r"([<\[])((?:\w+:)?(?:think|thinking|thought|reasoning))([>\]])\s*$", re.IGNORECASE)


@dataclass
class PromptFormat:
    text_start: list[int]
    before_question: list[int]
    after_question: list[int]
    eos: int


def derive_prompt_format(tokenizer: Any) -> PromptFormat:
    """Use what the chat template puts around a user's message, or plain text where there is no template."""
    if tokenizer.eos_token_id is None:
        raise GofaError("the backbone's tokenizer has no end-of-sequence token")
    text_start = [token for token in tokenizer("a")["input_ids"][:1] if token == tokenizer.bos_token_id]
    template, start = PLAIN_TEMPLATE, text_start
    if tokenizer.chat_template:
        template, start = _render_chat(tokenizer, add_generation_prompt=True), []
    before, _, after = template.partition(PLACEHOLDER)
    if tag := OPEN_REASONING_TAG.search(after):
        # Without the closing tag, an answer would be scored as the start of the reasoning.
        after += f"\n{tag[1]}/{tag[2]}{tag[3]}\n\n"
    pieces = tokenizer([before.rstrip(" "), after], add_special_tokens=False, split_special_tokens=False)["input_ids"]
    return PromptFormat(text_start, start + pieces[0], pieces[1], _find_end_of_turn(tokenizer))


def _render_chat(tokenizer: Any, add_generation_prompt: bool) -> str:
    """Render a user's message, followed by the generation prompt or else by a complete reply."""
    messages = [{"role": "user", "content": PLACEHOLDER}, {"role": "assistant", "content": REPLY_PLACEHOLDER}]
    return tokenizer.apply_chat_template(
        messages[:1] if add_generation_prompt else messages,
        tokenize=False,
        add_generation_prompt=add_generation_prompt,
        enable_thinking=False,
        chat_template=DATE_CALL.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template()),
    )


def _find_end_of_turn(tokenizer: Any) -> int:
    """Return the special token that the chat template puts after a reply, such as Gemma's `<end_of_turn>`, or EOS."""
    try:
        chat = _render_chat(tokenizer, add_generation_prompt=False) if tokenizer.chat_template else ""
    except TemplateError:
        chat = ""
    ending = chat.partition(REPLY_PLACEHOLDER)[2].lstrip()
    added_tokens = tokenizer.added_tokens_decoder.items()
    matches = [(len(token.content), index) for index, token in added_tokens if ending.startswith(token.content)]
    return max(matches)[1] if matches else tokenizer.eos_token_id
