"""Reads a table as conversations. Its columns tell which form they have."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from ..basics.errors import MAX_RECORD_CHARS, DataError, too_long
from .delimited import DelimitedFile
from .messages import MalformedError, Message, messages_in, parsed, text_of, tools_in
from .reading import Column
from .source import Source
from .tables import Table, is_empty, places_of, preview

_FORMS = [
    ("messages",), ("conversations",), ("conversation",), ("prompt", "completion"),
    ("instruction", "input", "output"), ("instruction", "output"),
]  # fmt: skip
_BESIDE = ("system", "history", "tools", "documents", "chat_template_kwargs")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
_KNOWN = (
    "Chats are `messages`, `conversations`, `prompt` and `completion`, or `instruction` and `output`. Name any other "
    "prompt and answer with `columns`, or a column of messages with `column`."
)


class Chat(NamedTuple):
    messages: list[Message]
    answers: list[int]
    """The numbers of the messages that may be scored."""
    variables: dict[str, Any]
    """For the template, such as `tools`."""
    line: int = 0


def chats_in(source: Source) -> Iterator[Chat]:
    records, columns = _records(source)
    for line, record in records:
        if isinstance(record, dict) and is_empty(record.values()):
            continue
        try:
            chat = _chat(record if isinstance(record, dict) else {"messages": record}, columns, line)
        except MalformedError as error:
            raise refusal(source, line, error) from None
        if sum(len(text_of(message)) for message in chat.messages) > MAX_RECORD_CHARS:
            raise too_long(source.name, f"the conversation at line {source.line(line):,}", "Take it out.")
        yield chat


def chat_of(given: Any) -> Chat:
    """From a record, a list of messages or a (prompt, answer)."""
    if isinstance(given, tuple) and len(given) == 2:
        given = {"prompt": given[0], "completion": given[1]}
    return _chat(given if isinstance(given, dict) else {"messages": given}, (), 0)


def refusal(source: Source, line: int, error: MalformedError) -> DataError:
    return DataError(f"{source.name}, line {source.line(line):,}: the conversation {error}")


def context_of(source: Source) -> object:
    """What a part of a file takes from the file's beginning."""
    if not isinstance(source, Table) or source.objects() is not None:
        return None
    table, _ = _with_columns(source)
    return table.reading.columns, table.context(len(table.reading.columns))


def _records(source: Source) -> tuple[Iterator[tuple[int, Any]], tuple[Column, ...]]:
    """Each with its line; and the columns that hold the conversation, as the records name them."""
    if not isinstance(source, Table):
        raise DataError(f"{source.name} is plain text, and chats need a table, such as JSON Lines. {_KNOWN}")
    if (objects := source.objects()) is not None:
        return objects, tuple(source.reading.columns)
    table, form = _with_columns(source)
    names = list(map(str, table.reading.columns))
    rows = (row for columns in table.columns(len(names)) for row in zip(*(c.texts() for c in columns), strict=True))
    first = 1 + source.reading.skip_rows + bool(source.reading.header or isinstance(table.reading.columns[0], str))
    return enumerate((dict(zip(names, row, strict=True)) for row in rows), first), tuple(map(str, form))


def _with_columns(table: Any) -> tuple[Any, tuple[Column, ...]]:
    """A table of text alone, with all the columns to read; and those of them that hold the conversation."""
    form, beside = tuple(table.reading.columns), list[str]()
    if isinstance(table, DelimitedFile) and all(isinstance(column, str) for column in form):
        form, beside = _named_in_header(table, form)
    form = form or (0, 1)
    return replace(table, reading=replace(table.reading, columns=(*form, *beside))).refined(), form


def _named_in_header(file: DelimitedFile, given: tuple[Any, ...]) -> tuple[tuple[Column, ...], list[str]]:
    for names in file.possible_headers():
        for form in [given] if given else _FORMS:
            if all(places := [places_of(column, names) for column in form]):
                return form, [name for name in _BESIDE + _MEDIA if places_of(name, names) not in ([], *places)]
    if not given:
        raise DataError(f"{file.name} has none of the usual columns. {_KNOWN}")
    return given, []


def _chat(record: dict[str, Any], columns: tuple[Column, ...], line: int) -> Chat:
    form, beside = _layout(tuple(name for name, value in record.items() if value is not None), columns)
    others = {name: value for name, key in beside.items() if (value := record[key]) and value == value}
    if media := others.keys() & _MEDIA:
        raise MalformedError(f"has `{min(media)}`. Only text is supported, not pictures or sound: take it out.")
    cells = [record[key] for key in form]
    if len(cells) == 3:
        cells[:2] = ["\n\n".join(filter(None, map(_text, cells[:2])))]
    context = _turns(cells[0], "user") if cells[1:] else []
    own = _turns(cells[1], "assistant") if cells[1:] else messages_in(cells[0])
    if context and own[: len(context)] == context:  # preference data repeats the prompt in each answer
        own = own[len(context) :]
    if others.keys() & {"system", "history"}:
        context = _opening(others, (context or own)[0]) + context
    answers = [n for n, each in enumerate(own, len(context)) if each["role"] == "assistant" and each.get("weight") != 0]
    return Chat(context + own, answers, _variables(others) if others else {}, line)


@lru_cache(maxsize=256)
def _layout(names: tuple[str, ...], columns: tuple[Column, ...]) -> tuple[list[str], dict[str, str]]:
    """Which of a record's keys hold the conversation, and which the things beside it."""

    def key_of(column: Column) -> str | None:
        places = places_of(column, names) if isinstance(column, str) else [column] * (column < len(names))
        return names[places[0]] if places else None

    for form in [columns] if columns else _FORMS:
        if all(keys := [key_of(column) or "" for column in form]):
            return keys, {name: key for name in _BESIDE + _MEDIA if (key := key_of(name)) and key not in keys}
    remedy = f"It needs {' and '.join(map(repr, columns))}. Mend it, or change `columns`." if columns else _KNOWN
    raise MalformedError(f"has the columns {preview(names)}. {remedy}")


def _turns(cell: Any, role: str) -> list[Message]:
    listed = parsed(cell)
    has_roles = (
        isinstance(listed, list) and listed and isinstance(first := listed[0], dict) and first.keys() & {"role", "from"}
    )
    return messages_in(listed) if has_roles or isinstance(cell, list) else [{"role": role, "content": _text(cell)}]


def _text(cell: Any) -> str:
    if not isinstance(cell, str | int | float):
        raise MalformedError(f"has a {type(cell).__name__} where text is expected. Mend it.")
    return str(cell) if cell == cell else ""  # pandas writes a missing text as NaN


def _opening(others: dict[str, Any], first: Message) -> list[Message]:
    history = parsed(others.get("history", []))
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise MalformedError("has a `history` that is no list of [prompt, answer] pairs. Mend it.")
    turns = [("system", others["system"])] if "system" in others and first["role"] != "system" else []
    turns += [turn for pair in history for turn in zip(("user", "assistant"), pair, strict=True)]
    return [{"role": role, "content": _text(text)} for role, text in turns]


def _variables(others: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(variables := parsed(others.get("chat_template_kwargs", {})), dict):
        raise MalformedError("has `chat_template_kwargs` that are no mapping. Mend them.")
    listed = {name: tools_in(others.get(name)) for name in ("tools", "documents")}
    return variables | {name: each for name, each in listed.items() if each}
