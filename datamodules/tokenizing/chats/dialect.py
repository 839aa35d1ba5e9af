"""What a template can render, and how it ends a turn. Both are found by rendering small conversations."""

import json
import re
from contextlib import suppress
from functools import cached_property
from os.path import commonprefix
from typing import Any

from ...formats.messages import CALLS_AS_TEXT, MalformedError, Message, text_of
from .template import ChatTemplate

# The token that ends a turn may be text to this tokenizer, if the template was made for another.
_LIKE_A_TOKEN = r"<[^<>\s]{1,60}>|\[/?[A-Z_]{2,30}\]"
_LONGEST_TOKEN = 100
_WORDS = ["Qzalpha", "Qzbeta", "Qzgamma", "Qzdelta"]


class Dialect:
    def __init__(self, template: ChatTemplate, special_tokens: list[str]) -> None:
        self.template, self._eos = template, template.tokens.get("eos_token")
        spelled = sorted({*special_tokens, self._eos or ""} - {""}, key=len, reverse=True)
        self._tokens = re.compile("|".join([*map(re.escape, spelled), _LIKE_A_TOKEN]))

    def adapted(self, message: Message) -> Message:
        """In the form that the template renders. Any other would be dropped, or written as Python prints it."""
        if len(message) == 2 and type(message["content"]) is str and self._takes_text:
            return message
        message = dict(message)
        as_text = message.pop(CALLS_AS_TEXT, None)
        if "tool_calls" in message and self._arguments_as is None:
            if not isinstance(as_text, str):
                raise MalformedError("has tool calls, which the chat template leaves out. Pass a `template` with them.")
            return self.adapted({"role": message["role"], "content": as_text})
        if "tool_calls" in message and self._arguments_as is str:
            message["tool_calls"] = list(map(_with_arguments_as_text, message["tool_calls"]))
        if isinstance(message["content"], str) or not self._takes_parts:
            message["content"] = text_of(message) if self._takes_text else [_part(text_of(message))]
        return message

    def history(self) -> str:
        """The template's own text around some earlier turns."""
        with suppress(MalformedError):
            return self.template.render(self.conversation(_WORDS[:3]), {})
        return ""

    def conversation(self, texts: list[str]) -> list[Message]:
        roles = ("user", "assistant")
        return [self.adapted({"role": roles[number % 2], "content": text}) for number, text in enumerate(texts)]

    @cached_property
    def closings(self) -> tuple[str, str]:
        """What follows an answer, through the token that ends its turn: before another turn, and at the very end."""
        try:
            text = self.template.render(self.conversation(_WORDS), {})
        except MalformedError:  # it takes only one exchange
            text = self.template.render(self.conversation(_WORDS[2:]), {})
        last = text.rpartition(_WORDS[3])[2]
        middle = text.partition(_WORDS[1])[2].partition(_WORDS[2])[0] if _WORDS[1] in text else last
        shared = last[: self.shared_length(middle, last)]
        ends, rest = self.token_ends(shared), self._tokens.findall(last[len(shared) :])
        if not ends:
            return self._through_first_token(middle, shared), self._through_first_token(last, shared)
        if len(ends) > 1 and set(rest) - {self._eos}:  # the template always opens one more turn
            ends.pop()
        end = next((end for end in ends if self._eos and shared[:end].endswith(self._eos)), ends[-1])
        return shared[:end], shared[:end]

    def shared_length(self, first: str, second: str) -> int:
        """Of their common beginning, without half a token."""
        length = len(commonprefix([first, second]))  # noqa: RUF071
        for text in first, second:
            for token in self._tokens.finditer(text, max(length - _LONGEST_TOKEN, 0), length + _LONGEST_TOKEN):
                length = token.start() if token.start() < length < token.end() else length
        return length

    def token_ends(self, text: str) -> list[int]:
        return [token.end() for token in self._tokens.finditer(text)]

    def _through_first_token(self, text: str, shared: str) -> str:
        token = self._tokens.search(text)
        is_next = token and not text[len(shared) : token.start()].strip()
        return text[: token.end()] if token and is_next else shared.rstrip() or shared

    @cached_property
    def _takes_text(self) -> bool:
        as_text, as_a_part = ([{"content": wrap(word)} for word in _WORDS[:2]] for wrap in (str, lambda w: [_part(w)]))
        return self._shows(_WORDS[:2], as_text) or not self._shows(_WORDS[:2], as_a_part)

    @cached_property
    def _takes_parts(self) -> bool:
        """Whether it takes several in one message."""
        return self._shows(_WORDS, [{"content": list(map(_part, words))} for words in (_WORDS[:2], _WORDS[2:])])

    @cached_property
    def _arguments_as(self) -> type | None:
        """The type in which it takes a tool call's arguments. None if it has no tool calls."""
        question, answer = self.conversation([_WORDS[0], ""])
        call = {"id": "a" * 9, "type": "function", "function": {"name": _WORDS[1], "arguments": {"a": _WORDS[2]}}}
        for kind, each in (dict, call), (str, _with_arguments_as_text(call)):
            if self._shows(_WORDS[:3], [question, answer | {"tool_calls": [each]}]):
                return kind
        return None

    def _shows(self, words: list[str], exchange: list[Message]) -> bool:
        with suppress(MalformedError):
            text = self.template.render([exchange[0] | {"role": "user"}, exchange[1] | {"role": "assistant"}], {})
            return all(word in text for word in words) and not re.search("""['"]type['"]: ?['"]text""", text)
        return False


def _part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _with_arguments_as_text(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"]["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": text}}
