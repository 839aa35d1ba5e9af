"""Names the option that was probably meant."""

import inspect
import re
import sys
from difflib import get_close_matches
from typing import Any

_OF_A_CLASS = re.compile(r"""key "(\w+)":.*class_path '([\w.]+)\.(\w+)': (?:Option|Key) '([^']+)' is not""")
_UNKNOWN = re.compile(r"nrecognized arguments: --([^\s=]+)|(?:option|[kK]ey) '([^']+)'")


def with_nearest_name(message: str, parser: Any) -> str:
    """For the parser's message about an unknown option. Any other is left as it is."""
    if found := _OF_A_CLASS.search(message):
        section, module, name, option = found.groups()
        known, prefix = _options_of(getattr(sys.modules.get(module), name, object)), f"--{section}."
        message = f"{name} has no option {option!r}."
    elif found := _UNKNOWN.search(message):
        option, known, prefix = found[1] or found[2], _flags_of(parser), "--"
    else:
        return message
    nearest = [] if option in known else get_close_matches(option, known, 1)
    return f"{message.rstrip('.')}. Did you mean {prefix}{nearest[0]}?" if nearest else message


def _options_of(cls: type) -> list[str]:
    """With those that it passes on to its base classes."""
    initializers = (vars(each)["__init__"] for each in cls.__mro__[:-1] if "__init__" in vars(each))
    return [name for each in initializers for name in inspect.signature(each).parameters if name != "self"]


def _flags_of(parser: Any) -> list[str]:
    commands = [
        each for action in parser._actions if isinstance(action.choices, dict) for each in action.choices.values()
    ]
    return [flag[2:] for each in (parser, *commands) for action in each._actions for flag in action.option_strings]
