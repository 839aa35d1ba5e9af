"""A chat template: where it comes from, and rendering it in transformers' sandbox."""

import re
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

from ...basics.errors import DataError
from ...formats.inputs import read_text
from ...formats.messages import MalformedError, Message

Spans = list[tuple[int, int]]

PLAIN = "plain"
_PLAIN_TEXT = """\
{%- if tools %}{{ 'Tools: ' ~ tools | tojson ~ '\\n' }}{% endif %}
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {%- generation %}
        {{- message.content }}{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}
        {{- eos_token }}
        {%- endgeneration %}
    {%- else %}
        {{- (message.role | capitalize ~ ': ' if message.role != 'user') ~ message.content }}
        {%- set next = '' if loop.last else loop.nextitem.content %}
        {{- '\\n' if not (message.content[-1:].isspace() or next[:1].isspace()) }}
    {%- endif %}
{%- endfor %}"""
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_TODAY = re.compile(r"""strftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")


@dataclass(frozen=True)
class ChatTemplate:
    texts: dict[str, str] = field(default_factory=dict)
    """The Jinja text of "default", and of "tool_use" if conversations with tools have their own."""
    tokens: dict[str, str] = field(default_factory=dict)
    """The special tokens' spellings, as variables such as `eos_token`."""
    origin: str = "the tokenizer's own"
    day: str | None = None
    """For a template that writes the date. It stays the same for a whole run, or resuming would get other ids."""

    @classmethod
    def of(cls, texts: dict[str, str], tokens: dict[str, str], **origin: str) -> "ChatTemplate":
        writes_date = any(map(_TODAY.search, texts.values()))
        return cls(texts, tokens, day=date.today().isoformat() if writes_date else None, **origin)

    def replaced_by(self, given: str, opening: str) -> "ChatTemplate":
        """By the option `template`. The plain one begins with `opening`."""
        if given == PLAIN:
            text = "{{ " + repr(opening) + " }}" if opening else ""
            return ChatTemplate.of({"default": text + _PLAIN_TEXT}, self.tokens, origin=PLAIN)
        is_same = self.texts == {"default": given}
        return self if is_same else ChatTemplate.of({"default": given}, self.tokens, origin="given")

    def has_tags(self, variables: dict[str, Any]) -> bool:
        """Whether it says for itself which text is scored."""
        return self._tagged[self._name_for(variables)]

    def render(self, messages: list[Message], variables: dict[str, Any], *, prompting: bool = False) -> str:
        """If `prompting`, it ends where the next answer begins."""
        return self.render_with_spans(messages, variables, prompting=prompting, tracking=False)[0]

    def render_with_spans(
        self, messages: list[Message], variables: dict[str, Any], *, prompting: bool = False, tracking: bool = True
    ) -> tuple[str, Spans]:
        from jinja2 import TemplateSyntaxError
        from transformers.utils.chat_template_utils import render_jinja_template

        options: dict[str, Any] = {"return_assistant_tokens_mask": tracking, "add_generation_prompt": prompting}
        options |= {"conversations": [messages], "chat_template": self._dated[self._name_for(variables)]}
        try:
            (text,), spans = render_jinja_template(**self.tokens | variables | options)
        except TemplateSyntaxError as error:
            raise DataError(f"The chat template isn't Jinja: line {error.lineno}: {error}. Mend `template`.") from None
        except Exception as error:  # a template is a program, and may fail in any way
            cause = str(error).strip().rstrip(".")[:300]
            raise MalformedError(f"is refused by the chat template: {cause}. Mend it, or pass a `template`.") from None
        return text, spans[0] if tracking else []

    def _name_for(self, variables: dict[str, Any]) -> str:
        return "tool_use" if "tools" in variables and "tool_use" in self.texts else "default"

    @cached_property
    def _tagged(self) -> dict[str, bool]:
        return {name: bool(_GENERATION_TAG.search(text)) for name, text in self.texts.items()}

    @cached_property
    def _dated(self) -> dict[str, str]:
        def written(call: re.Match[str]) -> str:
            return repr(date.fromisoformat(self.day or "").strftime(call[2]))

        return {name: _TODAY.sub(written, text) for name, text in self.texts.items()}


def template_text(given: Any) -> str:
    """From the option `template`: Jinja text, a file with it, or "plain"."""
    if isinstance(given, str) and (given == PLAIN or "{{" in given or "{%" in given):
        return given
    if "{{" not in (text := read_text(str(given))) and "{%" not in text:
        raise DataError(f"{given} holds no Jinja template. Pass a file such as chat_template.jinja as `template`.")
    return text
