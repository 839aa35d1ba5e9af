"""A DataModule's options as Lightning's hyperparameters."""

import os
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import AttributeDict

from ..formats.reading import integer_type
from ..formats.registry import IN_MEMORY, as_logged

_LOCATIONS = ("train", "val", "test", "predict", "tokenizer", "vocab", "cache_dir", "executor")


def loggable(options: dict[str, Any]) -> dict[str, Any]:
    """Plain values, without credentials, and without the options that hold data or objects."""
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in options.items()}
    values |= {name: as_logged(options[name]) for name in _LOCATIONS}
    values |= {name: os.fspath(value) for name, value in values.items() if isinstance(value, os.PathLike)}
    if not isinstance(options["dtype"], str):
        values["dtype"] = integer_type(options["dtype"])
    return {name: value for name, value in values.items() if value is not IN_MEMORY}


def apart_from(trainer: Trainer | None, options: Mapping[str, Any]) -> AttributeDict:
    """Lightning refuses to log a name that the model has too, with another value. Those get a prefix."""
    model = trainer and trainer.lightning_module
    theirs = model.hparams_initial if model else {}

    def clashes(name: str, value: Any) -> bool:
        return name in theirs and (type(theirs[name]) is not type(value) or theirs[name] != value)

    return AttributeDict({f"data/{name}" if clashes(name, value) else name: value for name, value in options.items()})
