"""Finds the command that was asked for, and shows a user's mistake as one message."""

import argparse
import gc
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from .configs import shipped

# Each command's module is imported only when it runs, so that help comes at once.
COMMANDS = {
    "fit": ("training", "Train a model."),
    "validate": ("training", "Score a checkpoint on the validation split."),
    "test": ("training", "Score a checkpoint on the test split."),
    "predict": ("training", "Write translations or log-probabilities for --data.predict, in file order."),
    "generate": ("writing", "Continue a prompt with a language model's checkpoint."),
    "translate": ("writing", "Translate lines with a translator's checkpoint."),
    "score": ("writing", "Write each line's log-probability, tokens and perplexity under a checkpoint."),
    "average": ("exporting", "Average the kept checkpoints of a run."),
    "export": ("exporting", "Save a fine-tuned PretrainedLM as a folder that transformers opens."),
    "prepare": ("examining", "Build the cache ahead of a job, and print the summary."),
    "inspect": ("examining", "Show the first batches as text, and draw their layout."),
    "cache": ("caching", "List the cache's entries, or remove them."),
}
_CHECKING_OPTIONS = ("lightning.", "torch.optim.", "torch.nn.modules.", "torchmetrics.")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = _parser().parse_args(arguments[:1]).command
    os.environ.setdefault("JSONARGPARSE_DEPRECATION_WARNINGS", "off")  # they are about how Lightning calls it
    gc.disable()  # importing torch and Lightning makes a million objects, and no garbage
    from seqfeed.datamodules.toolkit import printable, redact

    module = import_module(f".{COMMANDS[command][0]}", __name__)
    gc.freeze()
    gc.enable()
    try:
        module.run(command, arguments[1:])
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if not (mistake := _mistake_behind(error)):
            raise
        sys.exit(f"error: {printable(redact(str(mistake).strip()))}")


def _mistake_behind(error: BaseException | None) -> BaseException | None:
    """What the user can put right, if anything. The argument parser wraps what a constructor raises."""
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    from seqfeed.datamodules import DataError

    while error is not None and not isinstance(error, DataError | OSError | MisconfigurationException):
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, ValueError) and modules and modules[-1].startswith(_CHECKING_OPTIONS):
            break
        error = error.__cause__
    return error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Train and use sequence models on your own text. COMMAND --help lists a command's options.",
        epilog=f"Shipped configs, for --config: {', '.join(shipped())}.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
