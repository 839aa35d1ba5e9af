"""Messages in the form that chat templates take, from the forms in which people store them."""

import json
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_OTHER_NAMES = {
    "human": "user", "gpt": "assistant", "chatgpt": "assistant", "model": "assistant", "bot": "assistant",
    "observation": "tool", "function_response": "tool", "function_call": "assistant",
}  # fmt: skip
_TEXT_PARTS = ("text", "input_text", "output_text")
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
CALLS_AS_TEXT = "tool_calls_as_text"
"""What a file had as a message's text, where that was read as its tool calls."""


class MalformedError(Exception):
    """Its message goes on from "The conversation", and ends with the remedy."""


def parsed(value: Any) -> Any:
    """Tables often hold a list or an object as the text of its JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def messages_in(given: Any) -> list[Message]:
    if not isinstance(listed := parsed(given), list) or not listed:
        raise MalformedError(f"is {_shown(given)}, where a list of messages is expected. Mend it.")
    return [_message(number, each) for number, each in enumerate(listed, 1)]


def tools_in(given: Any) -> list[Any]:
    tools = list(map(parsed, listed)) if isinstance(listed := parsed(given or []), list) else [listed]
    if not all(isinstance(tool, dict) for tool in tools):
        raise MalformedError(f"has `tools` that are no list of JSON schemas: {_shown(given)}. Mend them.")
    return tools


def text_of(message: Message) -> str:
    content = message.get("content", "")
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _message(number: int, given: Any) -> Message:
    if type(given) is dict and len(given) == 2 and type(given.get("content")) is str and given.get("role") in _ROLES:
        return given
    if not isinstance(given := parsed(given), dict):
        raise MalformedError(f"has {_shown(given)} as message {number}. Give each a `role` and a `content`.")
    message = {name: value for name, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message["role"] = message.pop("from")
        message |= {"content": message.pop("value")} if "value" in message else {}
    spelled = str(message.get("role", "")).strip().lower()
    if (role := _OTHER_NAMES.get(spelled, spelled)) not in _ROLES:
        has = f"the role {_shown(message['role'])}" if "role" in message else "no `role`"
        raise MalformedError(f"has {has} in message {number}. Use system, user, assistant or tool.")
    message["role"] = role
    if spelled == "function_call" and isinstance(calls := parsed(message.get("content")), dict | list):
        message |= {"tool_calls": calls, CALLS_AS_TEXT: message["content"], "content": ""}
    if calls := parsed(message.pop("tool_calls", None) or message.pop("function_call", None)):
        message["tool_calls"] = [_tool_call(number, each) for each in (calls if isinstance(calls, list) else [calls])]
    message["content"] = _content(number, message.get("content", "" if calls else None))
    return message


def _content(number: int, content: Any) -> Any:
    if isinstance(content, str):
        return content
    if content is None:
        raise MalformedError(f"has no `content` in message {number}. Mend it.")
    if not isinstance(content, list):
        raise MalformedError(f"has {_shown(content)} as the `content` of message {number}. Make it text.")
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    for part in parts:
        if not (isinstance(part, dict) and part.get("type", "text") in _TEXT_PARTS and type(part.get("text")) is str):
            kind = _shown(part.get("type", part) if isinstance(part, dict) else part)
            raise MalformedError(
                f"has a part of the kind {kind} in message {number}. Only text is supported, not pictures or sound: "
                "take such conversations out."
            )
    return [{"type": "text", "text": part["text"]} for part in parts] or ""


def _tool_call(number: int, given: Any) -> dict[str, Any]:
    """With its arguments as an object. As text, most templates would quote them a second time."""
    call = parsed(given)
    if isinstance(call, dict) and "function" not in call:
        call = {"type": "function", "function": call}
    if not (
        isinstance(call, dict) and isinstance(call["function"], dict) and type(call["function"].get("name")) is str
    ):
        raise MalformedError(f"has the tool call {_shown(given)} in message {number}. Give it a `name`.")
    return call | {"function": call["function"] | {"arguments": parsed(call["function"].get("arguments") or {})}}


def _shown(value: Any) -> str:
    shown = ascii(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."
