"""Incremental text of a generated answer. Sent text cannot be retracted, so an unstable suffix is withheld."""

import re
from collections.abc import Callable, Mapping, Sequence

from gofa.data.node_ids import replace_tags

# The start of a tag, in either spelling ([NODEID.AB] or [#AB]), or of a character.
_INCOMPLETE_SUFFIX = re.compile(r"\s*(?:\[[#.A-Z]*)?\ufffd*$")


def truncate_at_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((offset for stop in stops if (offset := text.find(stop)) >= 0), default=len(text))]


class TextStreamer:
    """`ids` maps tags to node ids. `get_final_prefix(text)` returns the part that no later check can replace."""

    def __init__(self, ids: Mapping[str, str], stops: Sequence[str], get_final_prefix: Callable[[str], str]) -> None:
        self.ids, self.stops, self.get_final_prefix = ids, stops, get_final_prefix
        self.text, self.is_stopped = "", False
        self._decoded, self._num_sent = "", 0

    def update(self, decoded: str) -> None:
        """`decoded` is all the text generated so far."""
        full_text = replace_tags(decoded, self.ids)
        self._decoded, self.text = decoded, truncate_at_stop(full_text, self.stops)
        self.is_stopped = self.text != full_text

    def take_stable_text(self) -> str:
        """Return the new text that is final: no partial tag, character or stop sequence, and no unchecked sentence."""
        text = replace_tags(_INCOMPLETE_SUFFIX.sub("", self._decoded), self.ids)
        starts = (
            offset
            for stop in self.stops
            for offset in range(max(len(text) - len(stop), 0), len(text))
            if stop.startswith(text[offset:])
        )
        text = text[: min(starts, default=len(text))]
        return self.take_remainder(self.get_final_prefix(text))

    def take_remainder(self, text: str) -> str:
        chunk, self._num_sent = text[self._num_sent :], max(len(text), self._num_sent)
        return chunk
