"""The callbacks that a command adds to the user's own."""

import shlex
import sys
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import Checkpoint

from seqfeed.datamodules import DataError, TextDataModule
from seqfeed.datamodules.toolkit import printable, redact
from seqfeed.models import BestCheckpoints, LastCheckpoint, Patience
from seqfeed.models.base import TextModel
from seqfeed.models.selecting import monitored

from .arguments import SELECTING, value_places


def for_fit(options: Any, model: Any, data: Any, given: list[Callback], arguments: list[str]) -> list[Callback]:
    """Those that pick, keep and stop."""
    asked, trainer = [name for name in SELECTING if options[name] is not None], options.trainer
    best = options.best or (model.scores_logged[0] if isinstance(model, TextModel) else "loss")
    if asked:
        _check_is_logged(asked[0], monitored(best)["monitor"], model, data, trainer)
    callbacks: list[Callback] = [] if options.patience is None else [Patience(options.patience, best)]
    if trainer.enable_checkpointing is False or trainer.fast_dev_run or not (asked or isinstance(model, TextModel)):
        if options.keep is not None and not trainer.fast_dev_run:
            raise DataError("--keep needs checkpoints, and `enable_checkpointing` is off. Leave one of them out.")
        return callbacks
    own = [each for each in given if isinstance(each, Checkpoint)]
    if not own or options.best or options.keep is not None:
        callbacks.append(BestCheckpoints(best, 1 if options.keep is None else options.keep))
    if not any(isinstance(each, LastCheckpoint) or getattr(each, "save_last", False) for each in own):
        callbacks.append(LastCheckpoint(f"To go on:\n{_resuming(arguments)}"))
    return callbacks


def _check_is_logged(option: str, monitor: str, model: Any, data: Any, trainer: Any) -> None:
    if not (isinstance(model, TextModel) and isinstance(data, TextDataModule)) or monitor == "train_loss":
        return
    if not data.has_split("val") or trainer.limit_val_batches == 0:
        raise DataError(f"--{option} goes by a validation score, and this run has no validation. Pass --data.val.")
    names = [
        f"{score}{name}" for score in model.scores_logged for name in ["", *(f"/{n}" for n in data.corpus_names("val"))]
    ]
    if monitor.removeprefix("val_") not in names:
        raise DataError(f"{type(model).__name__} logs no {monitor}. Give --best one of {', '.join(names[:20])}.")


def _resuming(arguments: list[str]) -> str:
    """With the same arguments, as a checkpoint doesn't hold classes of the user's own."""
    program, replaced = Path(sys.argv[0]), value_places(arguments, "--ckpt_path")
    kept = [each for place, each in enumerate(arguments) if place not in replaced and place + 1 not in replaced]
    start = ["python", str(program)] if program.suffix == ".py" else [program.name]
    return printable(redact(shlex.join([*start, "fit", *kept]))) + " --ckpt_path {path}"
