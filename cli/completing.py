"""Fills in what a checkpoint knows, before a user's arguments are parsed."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from seqfeed.datamodules import DataError, Tokenizer
from seqfeed.datamodules.toolkit import READING_OPTIONS, read_checkpoint, vocabularies_in
from seqfeed.models.loading import checkpoint_at, described_model

from .arguments import CONFIG_FLAGS, CONFIG_KEY, SELECTING, as_config, is_plain, stored_sections, value_places

SIZES = ("vocab_size", "source_vocab_size", "target_vocab_size")
_OF_TRAINING = re.compile(r"lr|weight_decay|warmup_steps|decay|label_smoothing|\w*dropout|gradient_checkpointing")
_OF_THE_OLD_DATA = ("train", "val", "test", "predict", "weights", "temperature", "steps_per_epoch")


@dataclass(frozen=True)
class Start:
    """A checkpoint of one of our models: to resume or to score, or if it `is_new_run`, to take the weights from."""

    path: str
    checkpoint: dict[str, Any]
    is_new_run: bool

    @classmethod
    def at(cls, given: str, *, is_new_run: bool = False, latest: bool = False) -> Self:
        if not Path(given).exists():
            raise DataError(f"There is no checkpoint {given}. Pass a .ckpt file, or the folder of a run.")
        path = checkpoint_at(given, latest=latest)
        start = cls(path, read_checkpoint(path), is_new_run)
        if is_new_run and not start.is_ours:
            raise DataError(
                f"{path} holds none of seqfeed's own models. Open it with its class's `load_from_checkpoint`."
            )
        return start

    @property
    def is_ours(self) -> bool:
        return described_model(self.checkpoint) is not None

    @cached_property
    def vocabularies(self) -> list[Tokenizer]:
        return vocabularies_in(self.checkpoint)

    @property
    def data_options(self) -> dict[str, Any]:
        return dict(stored_sections(self.checkpoint).get("data", {}).get("init_args", {}))

    def completed(self, command: str, arguments: list[str]) -> list[str]:
        """In rising priority: config files or else the checkpoint's config, the checkpoint's model, other flags.

        A new run takes how its model is trained from the config files.
        """
        is_resumed = command == "fit" and not self.is_new_run
        if is_resumed and not {"optimizer_states", "loops"} & self.checkpoint.keys():
            raise DataError(f"{self.path} has only weights, so its run can't go on. Start one with --init_from.")
        first = [*self._selecting(), *self._model()] if is_resumed else self._model()
        if configs := value_places(arguments, *CONFIG_FLAGS):
            return [
                *first,
                *arguments[: configs[-1] + 1],
                *self._model(shape_only=self.is_new_run),
                *arguments[configs[-1] + 1 :],
            ]
        sections = stored_sections(self.checkpoint)
        if is_resumed and "trainer" not in sections:
            raise DataError(f"{self.path} doesn't hold its whole config. Add --config with the run's config.yaml.")
        if command != "fit":
            sections.pop("trainer", None)
        if "data" not in sections and not any(each.partition("=")[0] == "--data" for each in arguments):
            raise DataError(f"{self.path} doesn't say what data it was trained on. Add --config, or --data.")
        if self.is_new_run and "data" in sections:
            sections["data"]["init_args"] = _for_new_data(self.data_options, arguments)
        return [*as_config(**sections), *first, *arguments]

    def under_configs(self, arguments: list[str]) -> list[str] | None:
        """The arguments with the checkpoint's model below any config files, to tell what of those it overrides."""
        configs = [arguments[place] for place in value_places(arguments, *CONFIG_FLAGS)]
        if self.is_new_run or not configs or not all(map(os.path.isfile, configs)):  # a pipe can't be read again
            return None
        return [*self._model(), *arguments]

    def _model(self, *, shape_only: bool = False) -> list[str]:
        described = described_model(self.checkpoint)
        assert described is not None
        model, options = described
        if not is_plain(options):
            raise DataError(f"{self.path} names code to run among its model's options. Don't use it.")
        names = [name for name in options if name not in SIZES and not (shape_only and _OF_TRAINING.fullmatch(name))]
        return as_config(
            model={
                "class_path": f"seqfeed.models.{model.__name__}",
                "init_args": {name: options[name] for name in names},
            }
        )

    def _selecting(self) -> list[str]:
        stored = self.checkpoint.get(CONFIG_KEY, {})
        return [f"--{name}={stored[name]}" for name in SELECTING if stored.get(name) is not None]


def _for_new_data(options: dict[str, Any], arguments: list[str]) -> dict[str, Any]:
    """New training data takes the place of all the old. It is read in the same way if it is the same kind of file."""
    flags = [place for place, each in enumerate(arguments) if re.match(r"--data\.(init_args\.)?train\b", each)]
    if not flags:
        return options
    flag, has_value, value = arguments[flags[-1]].partition("=")
    new = value if has_value else "".join(arguments[flags[-1] + 1 : flags[-1] + 2])
    is_alike = flag.endswith("train") and Path(new).suffixes[-1:] == Path(str(options.get("train"))).suffixes[-1:]
    dropped = _OF_THE_OLD_DATA + (() if is_alike else READING_OPTIONS)
    return {name: value for name, value in options.items() if name not in dropped}
