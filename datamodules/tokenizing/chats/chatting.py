"""A tokenizer with its chat template."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property, lru_cache
from typing import Any

from ...basics.errors import DataError
from ...formats.chats import Chat, chat_of
from ...formats.messages import MalformedError, Message, messages_in, parsed, text_of
from ..base import Tokenizer
from ..subwords.pretrained import own_chat_template
from ..subwords.tokenizer import HIDING, SubwordTokenizer
from .answers import AnswerFinder
from .dialect import Dialect
from .encoding import ESCAPE, Encoded, Rendered, any_of, encoder_for
from .template import PLAIN, ChatTemplate, Spans


def with_own_template(tokenizer: Tokenizer, origin: Any, *, is_needed: bool = True) -> Tokenizer:
    """With what lies beside it where it came from, if anything."""
    if tokenizer.chat or not isinstance(tokenizer, SubwordTokenizer):
        return tokenizer
    texts, tokens = own_chat_template(origin, is_needed=is_needed)
    usual = tokenizer.special_token_spellings
    # A template gets no BOS where the config names none, though EOS stands in for that elsewhere.
    tokens = {name: each for name, each in usual.items() if name == "eos_token" or not tokens} | tokens
    return tokenizer.with_chat(asdict(ChatTemplate.of(texts, tokens)))


@lru_cache(maxsize=4)
def with_template(tokenizer: Tokenizer, given: str | None) -> Tokenizer:
    """With the `given` text as its template; else with its own; else with the plain one."""
    if not tokenizer.special_ids:  # ready-made ids
        return tokenizer
    own = ChatTemplate(**tokenizer.chat or {"tokens": tokenizer.special_token_spellings})
    if own.texts and given is None:
        return tokenizer
    opening = tokenizer.source_frame.before if not tokenizer.fitted_kind else tokenizer.record_frame.before
    template = own.replaced_by(given or PLAIN, "".join(map(tokenizer.spell, opening)))
    return tokenizer if template == own else tokenizer.with_chat(asdict(template))


@lru_cache(maxsize=4)
def chatting_with(tokenizer: Tokenizer) -> "Chatting":
    """All shards share it, with what it has learnt of the template."""
    return Chatting(tokenizer)


class Chatting:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.template = tokenizer, ChatTemplate(**tokenizer.chat or {})
        special, others = _tokens_of(tokenizer)
        self._dialect = Dialect(self.template, list(special))
        # Some tokenizers don't call the tokens of roles special. An answer may have such tokens, as in <think>.
        history = self._dialect.history()
        structural = special | {spelling: token for spelling, token in others.items() if spelling in history}
        self._in_answers, self._elsewhere = any_of(special), any_of(structural)
        self._finder, self._encoder = AnswerFinder(self._dialect), encoder_for(tokenizer, structural)
        self._cleans = tokenizer.lowercase or tokenizer.normalize is not None

    def rendered(self, chat: Chat, loss_on: str) -> Rendered:
        """Without text, if it has nothing to score."""
        chat = self._adapted(chat._replace(answers=chat.answers[-1:] if loss_on == "last" else chat.answers))
        if loss_on == "all":
            return Rendered(text := self.template.render(chat.messages, chat.variables), [(0, len(text))])
        if not chat.answers:
            return Rendered("", [])
        if self.template.has_tags(chat.variables):
            text, spans = self.template.render_with_spans(chat.messages, chat.variables)
            return Rendered(text, _tagged_answers(chat, spans))
        return Rendered(text := self.template.render(chat.messages, chat.variables), self._finder.spans(chat, text))

    def encode(self, blocks: Iterable[list[Rendered]], name: str) -> Iterator[Encoded]:
        return self._encoder.encode(blocks, name)

    def prompt_ids(self, prompt: str | list[Message]) -> list[int]:
        """Up to where the answer to a question, or to a whole conversation, begins."""
        try:
            messages = messages_in([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)
            adapted = self._adapted(Chat(messages, [], {})).messages
            if any("add_generation_prompt" in text for text in self.template.texts.values()):
                text = self.template.render(adapted, {}, prompting=True)
            else:
                answer = self._dialect.conversation(["", HIDING])[1:]
                text = self.template.render(adapted + answer, {}).partition(HIDING)[0].rstrip(" ")
        except MalformedError as error:
            raise DataError(f"The prompt {error}") from None
        (((ids, _), _),) = self.encode([[Rendered(text, [])]], "The prompt")
        return list(ids.tolist())

    def scored_ids(self, given: Any) -> tuple[list[int], list[bool]]:
        """One conversation's ids, and which of them are its answers'."""
        try:
            rendered = self.rendered(chat_of(parsed(given)), "assistant")
        except MalformedError as error:
            raise DataError(f"The conversation {error}") from None
        (((ids, _), marks),) = self.encode([[rendered]], "The conversation")
        return ids.tolist(), marks.tolist()

    @cached_property
    def end_ids(self) -> list[int]:
        """The tokens at which an answer is over."""
        spelled = dict(each for tokens in _tokens_of(self._tokenizer) for each in tokens.items())
        ends = (spelled[each] for each in spelled for closing in self._dialect.closings if closing.endswith(each))
        return sorted({self._tokenizer.special_ids["eos"], *ends})

    @property
    def ends_last_answers(self) -> bool:
        return self.template.has_tags({}) or bool(self._dialect.closings[1].strip())

    @property
    def shows_tools(self) -> bool:
        return any("tools" in text for text in self.template.texts.values())

    def _adapted(self, chat: Chat) -> Chat:
        messages = [self._dialect.adapted(self._as_text(message)) for message in chat.messages]
        variables = chat.variables and self._escaped(chat.variables, self._elsewhere)
        return Chat(messages, chat.answers, variables, chat.line)

    def _as_text(self, message: Message) -> Message:
        """No message can spell a special token, not even across its parts."""
        spelled = self._in_answers if message["role"] == "assistant" else self._elsewhere
        is_spelled = spelled.search(text := text_of(message))
        if not text.isascii():
            _check_characters(text)
        if len(message) == 2 and not (is_spelled or self._cleans):
            return message
        escaped: Message = self._escaped(message | {"content": text} if is_spelled else message, spelled)
        return escaped | {"role": message["role"]}

    def _escaped(self, value: Any, spelled: Any) -> Any:
        if isinstance(value, dict):
            return {_with_escapes(name, spelled): self._escaped(each, spelled) for name, each in value.items()}
        if isinstance(value, list):
            return [self._escaped(each, spelled) for each in value]
        return _with_escapes(self._tokenizer.clean(_check_characters(value)), spelled) if type(value) is str else value


def _with_escapes(text: str, spelled: Any) -> str:
    return str(spelled.sub(lambda token: token[0][0] + ESCAPE + token[0][1:], text))


def _check_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise MalformedError("has half of a surrogate pair, which is no character. Mend it.") from None
    if ESCAPE in text or HIDING in text:
        raise MalformedError("has U+10FFFE or U+10FFFF, which are no characters. Remove them.")
    return text


def _tokens_of(tokenizer: Tokenizer) -> tuple[dict[str, int], dict[str, int]]:
    """The special tokens by their spellings, and the other tokens that were added to the vocabulary."""
    special = {tokenizer.spell(token): token for token in tokenizer.special_ids.values()}
    if not isinstance(tokenizer, SubwordTokenizer):
        return special, {}
    added = {token: each for token, each in tokenizer.backend.get_added_tokens_decoder().items() if each.content[1:]}
    others = {each.content: token for token, each in added.items() if each.content.strip()}
    return {each: token for each, token in others.items() if added[token].special or each in special}, others


def _tagged_answers(chat: Chat, spans: Spans) -> Spans:
    """Of the spans that the template's tags gave, those of the chat's `answers`."""
    turns = [number for number, message in enumerate(chat.messages) if message["role"] == "assistant"]
    if chat.answers == turns and spans:
        return spans
    joined: Spans = []
    for start, stop in spans:
        joined[-1:] = [(joined[-1][0], stop)] if joined and joined[-1][1] == start else [*joined[-1:], (start, stop)]
    for each in spans, joined:
        if len(each) == len(turns):
            return [each[turns.index(number)] for number in chat.answers]
    if joined and chat.answers == turns[-1:] and len(joined) < len(turns):
        return joined[-1:]
    raise MalformedError(
        f"has {len(turns)} answers, but the template's generation tags mark {len(joined)} spans, so which to score "
        "isn't certain. Pass a `template` that tags each answer once."
    )
