"""Finds the answers in a rendered conversation, for a template that doesn't mark them itself.

The conversation is rendered again with a private character at each end of its answers. Without those characters the
text must be just the same, or nothing is trusted.
"""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from ...formats.chats import Chat
from ...formats.messages import REASONING_FIELDS, MalformedError, Message, text_of
from .dialect import Dialect
from .template import Spans

_FIRST_MARK, _MARKS = 0x100000, re.compile("([\U00100000-\U0010fffd])")
_BEGIN, _END, _CALL = _KINDS = range(3)
_MOST_MESSAGES = 20_000
_SPACE = re.compile(r"\s*")
_REMEDY = "Pass a `template` with {% generation %} tags around the answers, or take the conversation out."

Places = dict[tuple[int, int], int]
"""Where each mark stood, by its message and its kind."""


class _Marking(NamedTuple):
    inside_spaces: bool
    at_beginnings: bool


# A template may trim a message, or look at how it begins.
_MARKINGS = _Marking(False, True), _Marking(True, True), _Marking(True, False)


class _Skeleton(NamedTuple):
    """What a template writes around any plain messages with certain roles."""

    between: list[str]
    closing_lengths: dict[int, int]


class AnswerFinder:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._template = dialect, dialect.template
        self._skeleton = lru_cache(maxsize=1024)(self._skeleton_of)

    def spans(self, chat: Chat, text: str) -> Spans:
        """Of the chat's `answers` in its rendered `text`."""
        return self._by_skeleton(chat, text) or self._by_marks(chat, text)

    def _by_skeleton(self, chat: Chat, text: str) -> Spans | None:
        """Most texts are just their messages in a known frame, which takes no second rendering to see."""
        if chat.variables or not all(len(each) == 2 and type(each["content"]) is str for each in chat.messages):
            return None
        if not (skeleton := self._skeleton(tuple([each["role"] for each in chat.messages]))):
            return None
        contents = [each["content"] for each in chat.messages]
        for _ in "as they are", "trimmed":
            pieces = [piece for pair in zip(skeleton.between, [*contents, ""], strict=True) for piece in pair]
            if "".join(pieces) == text:
                edges = list(accumulate(map(len, pieces)))
                return [(edges[2 * n], edges[2 * n + 1] + skeleton.closing_lengths[n]) for n in chat.answers]
            contents = [each.strip() for each in contents]
        return None

    def _skeleton_of(self, roles: tuple[str, ...]) -> _Skeleton | None:
        messages = [{"role": role, "content": f"Qz{number}zQ"} for number, role in enumerate(roles)]
        answers = [number for number, role in enumerate(roles) if role == "assistant"]
        with suppress(MalformedError):
            parts = re.split(r"(Qz\d+zQ)", text := self._template.render(messages, {}))
            if parts[1::2] == [each["content"] for each in messages]:
                spans = zip(answers, self._by_marks(Chat(messages, answers, {}), text), strict=True)
                return _Skeleton(parts[::2], {n: stop - start - len(parts[2 * n + 1]) for n, (start, stop) in spans})
        return None

    def _by_marks(self, chat: Chat, text: str) -> Spans:
        for marking in _MARKINGS if len(chat.messages) <= _MOST_MESSAGES else ():
            by_headers = [n for n in chat.answers if not marking.at_beginnings or _is_more_than_text(chat.messages[n])]
            marked = list(chat.messages)
            for number in {*chat.answers, *(number - 1 for number in by_headers if number)}:
                has_beginning = marking.at_beginnings and number in chat.answers
                marked[number] = _marked(marked[number], number, marking._replace(at_beginnings=has_beginning))
            with suppress(MalformedError):
                again, places = _without_marks(self._template.render(marked, chat.variables))
                if again == text:
                    found = _Found(self._dialect, chat._replace(messages=marked), text, places)
                    return [found.span(number, by_header=number in by_headers) for number in chat.answers]
        raise MalformedError(f"has an answer that can't be found for certain in what the template writes. {_REMEDY}")


class _Found(NamedTuple):
    dialect: Dialect
    marked: Chat
    text: str
    places: Places

    def span(self, number: int, *, by_header: bool) -> tuple[int, int]:
        """Reasoning and tool calls are part of an answer, so such a one begins where its turn's header ends."""
        has_calls = "tool_calls" in self.marked.messages[number]
        if (number, _CALL if has_calls else _END) not in self.places:
            raise MalformedError
        start = self._after_header(number) if by_header else self.places.get((number, _BEGIN))
        if start is None or start > min(self.places[mark] for mark in self._marks_of(number)):
            raise MalformedError
        return start, self._after_closing(number, has_calls=has_calls)

    def _after_header(self, number: int) -> int:
        earlier, dialect = self.marked.messages[:number], self.dialect
        if any("add_generation_prompt" in text for text in dialect.template.texts.values()):
            prompt = dialect.template.render(earlier, self.marked.variables, prompting=True)
        else:
            prompt = dialect.template.render(
                earlier + dialect.conversation(["", "\U0010ffff"])[1:], self.marked.variables
            )
        start, shared = self._shared_after(number - 1, prompt)
        return start + len(shared)

    def _after_closing(self, number: int, *, has_calls: bool) -> int:
        middle, last = self.dialect.closings
        closing = last if number == len(self.marked.messages) - 1 else middle
        end = max(self.places[mark] for mark in self._marks_of(number))
        for start in () if has_calls else (end, _SPACE.match(self.text, end).end()):  # type: ignore[union-attr]
            if self.text.startswith(closing, start):
                return start + len(closing)
        # The turn is as long as it would be at the end of the conversation.
        so_far = self.dialect.template.render(self.marked.messages[: number + 1], self.marked.variables)
        end, rest = self._shared_after(number, so_far)
        if closing.strip() and closing in rest:
            return end + rest.rindex(closing) + len(closing)
        following = _SPACE.match(self.text, end + len(rest)).end()  # type: ignore[union-attr]
        if closing.strip() and self.text.startswith(closing.strip(), following):
            return following + len(closing.strip())
        if not last.strip() and (ends := self.dialect.token_ends(self.text[following : following + 100])):
            return following + ends[0]  # the next turn's role ends it
        return end + len(rest.rstrip())

    def _shared_after(self, number: int, other: str) -> tuple[int, str]:
        """The place of a message's last mark, and what follows it in another rendering too."""
        other, places = _without_marks(other)
        if not (marks := [mark for mark in self._marks_of(number) if mark in places]):
            raise MalformedError
        mark = max(marks, key=self.places.__getitem__)
        own, theirs = self.text[self.places[mark] :], other[places[mark] :]
        return self.places[mark], own[: self.dialect.shared_length(own, theirs)]

    def _marks_of(self, number: int) -> list[tuple[int, int]]:
        return [(number, kind) for kind in _KINDS if (number, kind) in self.places]


def _is_more_than_text(message: Message) -> bool:
    has_reasoning = any(map(message.get, REASONING_FIELDS)) or "</think>" in text_of(message)
    return has_reasoning or "tool_calls" in message


def _marked(message: Message, number: int, marking: _Marking) -> Message:
    begin, end, call = (chr(_FIRST_MARK + len(_KINDS) * number + kind) for kind in _KINDS)

    def with_marks(text: str, *, is_first: bool, is_last: bool) -> str:
        start = len(text) - len(text.lstrip()) if marking.inside_spaces else 0
        stop = max(len(text.rstrip()), start) if marking.inside_spaces else len(text)
        opening = begin * (is_first and marking.at_beginnings)
        return text[:start] + opening + text[start:stop] + end * is_last + text[stop:]

    message, content = dict(message), message["content"]
    if calls := message.get("tool_calls"):
        function = calls[-1]["function"]
        message["tool_calls"] = [*calls[:-1], calls[-1] | {"function": function | {"name": function["name"] + call}}]
        if not text_of(message).strip():
            return message
    if isinstance(content, str):
        return message | {"content": with_marks(content, is_first=True, is_last=True)}
    texts = (with_marks(part["text"], is_first=not n, is_last=n == len(content) - 1) for n, part in enumerate(content))
    return message | {"content": [{"type": "text", "text": text} for text in texts]}


def _without_marks(marked: str) -> tuple[str, Places]:
    """A tool's name may be written again with its result, so its first place counts. Any other repeat is unsure."""
    parts, places = _MARKS.split(marked), Places()
    for mark, place in zip(parts[1::2], accumulate(map(len, parts[::2])), strict=False):
        key = divmod(ord(mark) - _FIRST_MARK, len(_KINDS))
        if places.setdefault(key, place) != place and key[1] != _CALL:
            raise MalformedError
    return "".join(parts[::2]), places
