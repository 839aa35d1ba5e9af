"""Flags for the keys of a data option's mapping, such as `--data.train.source` or `--data.train.code.column`."""

import json
import re
from contextlib import suppress
from typing import Any

import yaml

_NESTED = re.compile(r"--data\.(?:init_args\.)?(train|val|test|predict|tokenizer|vocab)\.([^=]+)(?:=(.*))?", re.DOTALL)
_SIDES = {"source", "target"}
_OF_ONE_CORPUS = {*_SIDES, "data", "tag"}
_NOT_TEXT = ("column", "header", "skip_rows", "num_ids")

Nested = list[tuple[str, list[str], Any]]
"""Each flag's option, the keys within that, and its value."""


def apart_from_nested(arguments: list[str]) -> tuple[list[str], Nested]:
    others, nested, coming = [], [], iter(arguments)
    for argument in coming:
        if flag := _NESTED.fullmatch(argument):
            keys = flag[2].split(".")
            nested.append((flag[1], keys, _value(keys[-1], next(coming, "") if flag[3] is None else flag[3])))
        else:
            others.append(argument)
    return others, nested


def merged(nested: Nested, config: Any) -> list[str]:
    """Flags with each option's whole value. One corpus replaces a config's mixture, and a mixture its one corpus."""
    values: dict[str, Any] = {}
    for option, keys, value in nested:
        if option not in values:
            earlier = config.get(f"data.init_args.{option}")
            is_alike = isinstance(earlier, dict) and _is_one(earlier) == _is_one(
                [k[0] for o, k, _ in nested if o == option]
            )
            values[option] = earlier if is_alike else {}
        values[option] = _with(values[option], keys, value)
    return [f"--data.{option}={json.dumps(value, ensure_ascii=False, default=str)}" for option, value in values.items()]


def _is_one(keys: Any) -> bool:
    return not _OF_ONE_CORPUS.isdisjoint(keys)


def _with(mapping: Any, keys: list[str], value: Any) -> Any:
    """None takes the key away."""
    if not keys:
        return value
    if not isinstance(mapping, dict):
        mapping = {} if mapping is None or keys[0] in _SIDES else {"data": mapping}
    mapping = mapping | {keys[0]: _with(mapping.get(keys[0]), keys[1:], value)}
    return {key: each for key, each in mapping.items() if each is not None}


def _value(key: str, text: str) -> Any:
    """A path or a tag stays text, even if YAML would read it as a number or a glob's brackets as a list."""
    if key != "tag" and (key in _NOT_TEXT or text == "null" or text[:1] + text[-1:] in ("[]", "{}")):
        with suppress(yaml.YAMLError):
            return yaml.safe_load(text)
    return text
