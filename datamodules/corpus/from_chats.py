"""The jobs that turn conversations into a shard of ids with their marks, or into a draft to fit a vocabulary on."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..basics.arrays import Array
from ..basics.entries import EntryWriter
from ..basics.threads import grouped
from ..formats.blocks import TextBlock
from ..formats.chats import Chat, chats_in, context_of, refusal
from ..formats.messages import MalformedError, text_of
from ..formats.source import Source
from ..tokenizing.chats.chatting import chatting_with
from ..tokenizing.chats.encoding import Rendered
from ..tokenizing.scanning import Scanner
from .from_ids import SCORED
from .from_text import Manner, TextJob, Unscanned
from .jobs import Job, Lent, grouped_by_content
from .keys import BLANK, keys_of_texts
from .shards import SideWriter, tokens_counted
from .text_shards import TextShards

_CHATS_AT_ONCE, _CHARACTERS_AT_ONCE = 2048, 1 << 20


class ChatShards(TextShards):
    def _jobs_of(self, number: int, parts: list[list[Any]]) -> list[Any]:
        groups, (scan,) = grouped_by_content([part for each in parts for part in each]), self._scans
        layout: Any = self._recipe.layout
        if scan.is_draft:
            return [_DraftJob(group, [scan], Manner(), loss_on=layout.loss_on) for group in groups]
        lent = Lent(layout.completed(scan.lent.tokenizer), self._recipe.cache)
        return [ChatJob(group, lent, layout.loss_on) for group in groups]

    def _translations(self, jobs: list[TextJob]) -> list[Job]:
        """A draft has only the messages' own text."""
        return list(jobs)


@dataclass(frozen=True)
class ChatJob(Job):
    effort = 16
    keeps_spaces = False

    sources: Sequence[Source]
    lent: Lent
    loss_on: str

    def recipe(self) -> object:
        tokenizer = self.lent.tokenizer
        return ["chats", _read_from(self.sources), tokenizer.encoding_key, tokenizer.chat, self.loss_on]

    def build(self, writer: EntryWriter) -> dict[str, Any]:
        chatting, unshown = chatting_with(self.lent.tokenizer), Counter[str]()
        counted: dict[str, Any] = tokens_counted(self.lent.tokenizer) | {"special": [], "lines": []}
        ids, scored = SideWriter(writer, 0, counted), SideWriter(writer, SCORED, {})
        waiting: deque[Array] = deque()
        writer.append("keys", b"")

        def rendered(block: list[tuple[Source, Chat]]) -> list[Rendered]:
            texts = []
            for source, chat in block:
                try:
                    texts.append(chatting.rendered(chat, self.loss_on))
                except MalformedError as error:
                    raise refusal(source, chat.line, error) from None
            if not chatting.shows_tools:
                unshown["lists of tools, as the template has no place for them"] += sum(
                    "tools" in c.variables for _, c in block
                )
            if self.loss_on != "all" and not chatting.ends_last_answers:
                unshown["ends of last answers, as the template writes no token there"] += len(block)
            waiting.append(_keys_of(block, self.loss_on))
            return texts

        for (values, offsets), marks in chatting.encode(map(rendered, _blocks(self.sources)), self.sources[0].name):
            ids.append(values, offsets[1:])
            scored.append(marks.view(np.uint8), np.zeros(0, int))
            writer.append("keys", waiting.popleft())
        sides = {0: ids.facts(), SCORED: scored.facts()}
        return {"holds": f"{self.lent.tokenizer.kind} chats", "sides": sides, "kept_spaces": None, "left_out": unshown}


@dataclass(frozen=True)
class _DraftJob(TextJob):
    loss_on: str = "assistant"

    def recipe(self) -> object:
        return ["draft of chats", _read_from(self.sources), self.scans[0].key, self.loss_on]

    def _records(self, scanner: Scanner, tallies: list[list[int]]) -> Iterator[Unscanned]:
        for block in _blocks(self.sources):
            texts = TextBlock.of(_all_text(chat).encode(errors="replace").decode() for _, chat in block)
            yield Unscanned([texts], keys=_keys_of(block, self.loss_on))


def _read_from(sources: Sequence[Source]) -> object:
    return [[each.key, context_of(each)] for each in sources], asdict(sources[0].reading)


def _blocks(sources: Sequence[Source]) -> Iterator[list[tuple[Source, Chat]]]:
    def size_of(each: tuple[Source, Chat]) -> int:
        return sum(len(text_of(message)) for message in each[1].messages) + _CHARACTERS_AT_ONCE // _CHATS_AT_ONCE

    return grouped(((source, chat) for source in sources for chat in chats_in(source)), size_of, _CHARACTERS_AT_ONCE)


def _all_text(chat: Chat) -> str:
    return "".join(f"{text_of(message)}\n" for message in chat.messages)


def _keys_of(block: list[tuple[Source, Chat]], loss_on: str) -> Array:
    """Conversations with the same prompts stay in one split, whatever their answers. Unscored ones go to training."""
    prompts = ("".join([text_of(each) for each in chat.messages if each["role"] == "user"]) for _, chat in block)
    texts = (
        prompt if prompt.strip() else f"-{_all_text(chat)}" for prompt, (_, chat) in zip(prompts, block, strict=True)
    )
    keys = keys_of_texts(TextBlock.of(text.encode(errors="replace").decode() for text in texts))
    keys[[loss_on != "all" and not chat.answers for _, chat in block]] = BLANK
    return keys
