"""Gives each DataModule one flat list of options, as plain values, however many base classes declare them."""

import inspect
from collections.abc import Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

import numpy as np

Class = TypeVar("Class", bound=type)


def with_flat_options(cls: Class) -> Class:
    """For a class whose `__init__` takes its own options, and passes `**options` on to its base class's.

    Its signature and its docstring then list them all, for `help`, editors and command lines. The options reach
    `__init__` as plain values, and the instance's `note_options` is told of them.
    """
    initialize = vars(cls)["__init__"]
    signature = inspect.signature(initialize)
    parameters = {name: each for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD}
    description = inspect.getdoc(initialize) or ""
    if len(parameters) < len(signature.parameters):
        inherited = cls.__mro__[1].__init__  # type: ignore[misc]
        parameters |= {
            name: each for name, each in inspect.signature(inherited).parameters.items() if name not in parameters
        }
        description += (inspect.getdoc(inherited) or "").partition("Args:")[2]
    flat = signature.replace(parameters=list(parameters.values()))

    @wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            given = flat.bind(self, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}() {error}") from None
        given.apply_defaults()
        options = {name: _plain(value) for name, value in list(given.arguments.items())[1:]}
        initialize(self, **options)
        self.note_options(options)

    __init__.__signature__, __init__.__doc__ = flat, description  # type: ignore[attr-defined]
    __init__.__annotations__ = {name: each.annotation for name, each in parameters.items() if name != "self"}
    cls.__init__ = __init__  # type: ignore[misc]
    return cls


def _plain(value: Any) -> Any:
    """Hydra's lists and mappings, and numpy's numbers, as Python's own."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.ndim == 1:  # fractions
        return value.tolist()
    if type(value) is dict or (isinstance(value, Mapping) and not isinstance(value, dict)):
        return {key: _plain(item) for key, item in value.items()}
    is_short = isinstance(value, Sequence) and len(value) <= 3  # fractions or columns, rather than data
    if type(value) in (list, tuple) and is_short:
        return type(value)(item.item() if isinstance(item, np.generic) else item for item in value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | list | tuple):
        return list(map(_plain, value))
    return value
