"""Adds what shipped configs and checkpoints know to a user's arguments, before they are parsed."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from seqfeed import datamodules
from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import printable, redact

from . import COMMANDS
from .configs import located, shipped
from .misspelling import with_nearest_name
from .nesting import apart_from_nested, merged

CONFIG_KEY = "seqfeed_config"
SELECTING = ("best", "patience", "keep")
CONFIG_FLAGS = ("--config", "-c")
_ABOUT_THE_PARSER = re.compile(
    r"Does not validate against.*|Subtypes:.*|Errors:|- Expected a <class 'NoneType'>|Given value.*"
)


class Parser(LightningArgumentParser):
    def parse_args(self, args: Any = None, *others: Any, **options: Any) -> Any:
        """A flag such as `--data.train.code.column` sets one key of a mapping that a config may have begun."""
        args, nested = apart_from_nested(args)
        if nested:
            config = super().parse_args([each for each in args if not each.startswith("--print_config")], **options)
            args += merged(nested, config[config.subcommand] if "subcommand" in config else config)
        return super().parse_args(args, *others, **options)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """The mistake alone: the usage of every option would bury it."""
        if not self.exit_on_error:
            super().error(message, ex)
        message = " ".join(_ABOUT_THE_PARSER.sub("", message).split())
        message = with_nearest_name(message, self)
        print(f"error: {printable(redact(message))}\nSee --help for the options.", file=sys.stderr)
        sys.exit(2)


def parser_for(command: str) -> Parser:
    return Parser(prog=f"{Path(sys.argv[0]).name} {command}", description=COMMANDS[command][1])


def spelled_out(arguments: list[str]) -> list[str]:
    """With shipped configs as paths."""
    parted = [part for each in arguments for part in (each.split("=", 1) if _is_ours(each) else [each])]
    for place in value_places(parted, *CONFIG_FLAGS):
        config = parted[place] = located(parted[place])
        if config != "-" and ":" not in config and not Path(config).exists():
            raise DataError(f"There is no config {config}. Name a YAML file, or one of {', '.join(shipped())}.")
    return parted


def _is_ours(argument: str) -> bool:
    return argument.partition("=")[0] in ("--config", "--ckpt_path", "--init_from")


def value_places(arguments: list[str], *flags: str) -> list[int]:
    return [place + 1 for place, argument in enumerate(arguments[:-1]) if argument in flags]


def as_config(**sections: Any) -> list[str]:
    return ["--config", json.dumps(sections, ensure_ascii=False)]


def stored_sections(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The `data` and `trainer` that a checkpoint was made with, unless they name code other than our DataModules."""
    stored, sections = checkpoint.get(CONFIG_KEY, {}), {}
    data = stored.get("data") or {}
    ours = [f"{datamodules.__name__}.{name}" for name in datamodules.__all__]
    if data.get("class_path") in ours and is_plain(data.get("init_args")):
        sections["data"] = {"class_path": data["class_path"], "init_args": data["init_args"]}
    if "trainer" in stored and is_plain(stored["trainer"]) and not stored["trainer"].get("callbacks"):
        settings = (value for name, value in stored["trainer"].items() if name != "default_root_dir")
        if all(map(str.isidentifier, stored["trainer"])) and all(map(_names_no_module, settings)):
            sections["trainer"] = stored["trainer"]
    return sections


def _names_no_module(value: Any) -> bool:
    """Where the Trainer takes an object, the parser imports a dotted string too."""
    if isinstance(value, list | tuple):
        return all(map(_names_no_module, value))
    return not isinstance(value, str) or bool(re.fullmatch(r"[\w:,-]*", value))


def is_plain(value: Any) -> bool:
    """Whether the parser will take this as values, rather than as a class to import and call."""
    if isinstance(value, str):
        with suppress(yaml.YAMLError):
            parsed = yaml.safe_load(value)
            return not isinstance(parsed, dict | list) or is_plain(parsed)
    if isinstance(value, dict):
        has_plain_keys = all(re.fullmatch(r"[\w ./-]+", str(key)) and "class_path" not in str(key) for key in value)
        return has_plain_keys and all(map(is_plain, value.values()))
    return not isinstance(value, list | tuple) or all(map(is_plain, value))


def redacted(value: Any) -> Any:
    """A copy of a config without the credentials in its addresses."""
    if isinstance(value, Namespace):
        return Namespace(**redacted(vars(value)))
    if isinstance(value, dict):
        return {key: redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redacted, value))
    return redact(value) if isinstance(value, str) else value
