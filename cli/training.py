"""`fit`, `validate`, `test` and `predict`: LightningCLI, with what a checkpoint knows filled in."""

import json
import sys
import warnings
from argparse import SUPPRESS
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from seqfeed.datamodules import DataError, TextDataModule
from seqfeed.datamodules.toolkit import printable
from seqfeed.models import HypothesisWriter, PredictionWriter
from seqfeed.models.base import TextModel, check_suits
from seqfeed.models.language import CausalModel
from seqfeed.models.loading import check_shapes, load_weights
from seqfeed.models.pretrained_lm import PretrainedLM, tokenizer_of
from seqfeed.models.translator import Translator

from . import machine
from .arguments import Parser, spelled_out, value_places
from .callbacks import for_fit
from .completing import SIZES, Start
from .saving import SaveConfig

_FOR_FIT = {
    "init_from": (str, "A checkpoint whose model, weights and vocabulary begin a new run."),
    "best": (str, "The score that picks best.ckpt. By default bleu for translators, and otherwise loss."),
    "patience": (int, "Stop after this many validations without a better such score."),
    "keep": (int, "How many of the best checkpoints to keep, for `average`."),
}
_VOCABULARY_DEFAULTS = {"tokenizer": None, "min_count": 1, "max_vocab": None}
_NEEDLESS_WARNINGS = (
    "LeafSpec",
    "not supported by the model summary",
    "callbacks used to create the checkpoint",
    "The dirpath has changed",
    "Total length of `list`",  # there is no validation split
)


def run(command: str, arguments: list[str]) -> None:
    warnings.filterwarnings("ignore", module="lightning", message=f".*({'|'.join(_NEEDLESS_WARNINGS)})")
    TrainingCLI(command, spelled_out(arguments))


class TrainingCLI(LightningCLI):
    def __init__(self, command: str, arguments: list[str]) -> None:
        self._command, self._arguments = command, arguments
        self._start: Start | None = None
        super().__init__(
            datamodule_class=LightningDataModule,
            subclass_mode_data=True,
            save_config_callback=SaveConfig,
            seed_everything_default=0,
            parser_class=Parser,
            load_from_checkpoint_support=False,  # our models save plain options, which need no parser to load
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        return {self._command: super().subcommands()[self._command]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for size in SIZES:
            parser.link_arguments(f"data.{size}", f"model.init_args.{size}", apply_on="instantiate")
        for name, (kind, meaning) in _FOR_FIT.items():  # a run's config.yaml has them, and serves every command
            parser.add_argument(f"--{name}", type=kind | None, help=meaning if self._command == "fit" else SUPPRESS)
        if self._command == "predict":
            parser.add_argument("--output", default="-", help="The file to write. By default, standard output.")
        elif self._command != "fit":
            parser.add_argument("--output", help="A file for a translator's hypotheses, in the order of its sources.")
            parser.add_argument("--json", help="A file for the scores, with sacreBLEU's signatures.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self._start, arguments = self._start_given_by_flags(), self._arguments
        if not self._start:
            self.config = parser.parse_args([self._command, *arguments])
            if self._command == "fit" and self._options.init_from and not self._options.ckpt_path:  # from a config
                self._start = Start.at(self._options.init_from, is_new_run=True)
        if self._start:
            self.config = parser.parse_args([self._command, *self._start.completed(self._command, arguments)])
            if configured := self._start.under_configs(arguments):
                _tell_what_is_overridden(parser.parse_args([self._command, *configured])[self._command], self._options)
            self._options.ckpt_path = None  # else LightningCLI would put the checkpoint's options above the user's own

    def before_instantiate_classes(self) -> None:
        options, start = self._options, self._start
        model, data = _class_of(options.model), _class_of(options.data)
        if start and not start.is_new_run:
            options.ckpt_path = start.path
        if issubclass(data, TextDataModule):
            given = options.data.init_args
            if issubclass(model, TextModel):
                check_suits(model, data)
            if start:
                self._take_vocabulary_of(start)
            elif issubclass(model, PretrainedLM) and given.tokenizer is given.vocab is None:
                given.tokenizer = tokenizer_of(options.model.init_args.name)
        accelerator = options.trainer.accelerator
        if accelerator == "cpu" or (accelerator == "auto" and not torch.accelerator.is_available()):
            machine.keep_freed_memory()
            if options.trainer.precision == "bf16-mixed" and not machine.has_fast_bfloat16():
                print("This CPU has no bfloat16 instructions, so training is in float32.", file=sys.stderr)
                options.trainer.precision = "32-true"

    def after_instantiate_classes(self) -> None:
        start = self._start
        if start and start.is_new_run:
            load_weights(self.model, start.checkpoint, start.path)
        elif start and "state_dict" in start.checkpoint and start.vocabularies:
            self.model.on_load_checkpoint(start.checkpoint)
            check_shapes(self.model, start.checkpoint["state_dict"], start.path)
        if start and self._command in ("validate", "test") and isinstance(self.datamodule, TextDataModule):
            self._check_split_is_kept(start.data_options)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        options = self.config_init[self._command].trainer
        callbacks: list[Callback] = options.callbacks or []
        callbacks = [*callbacks] if isinstance(callbacks, list) else [callbacks]

        def lacking(kind: type) -> bool:
            return not any(isinstance(callback, kind) for callback in callbacks)

        if self._command == "predict" and lacking(PredictionWriter):
            callbacks.append(PredictionWriter(self._options.output))
        if options.enable_progress_bar is not False and lacking(ProgressBar):
            if self._command == "predict" and self._options.output == "-":
                kwargs["enable_progress_bar"] = False  # it would share standard output with the results
            else:
                callbacks.append(TQDMProgressBar(refresh_rate=10))
        if self._command == "fit":
            callbacks += for_fit(self._options, self.model, self.datamodule, callbacks, self._arguments)
        elif self._command != "predict" and self._options.output:
            if not isinstance(self.model, Translator):
                raise DataError("--output is for a translator's hypotheses. For a language model, use `score`.")
            callbacks.append(HypothesisWriter(self._options.output))
        if self._command != "fit" and options.logger is None:
            kwargs["logger"] = False
        return super().instantiate_trainer(callbacks=callbacks, **kwargs)

    def after_fit(self) -> None:
        trainer = self.trainer
        if not trainer.is_global_zero:
            return
        if self._start and not self._start.is_new_run and trainer.global_step == self._start.checkpoint["global_step"]:
            print(
                f"The run in {printable(self._start.path)} had finished, at step {trainer.global_step:,}. To train on, "
                "raise --trainer.max_epochs, --trainer.max_steps or --patience; or start a new run with --init_from."
            )
            return
        scores = {name: score for name, score in trainer.callback_metrics.items() if name.startswith("val_")}
        print("  ".join(f"{name} {float(score):.4f}" for name, score in scores.items()))
        if folder := getattr(trainer.checkpoint_callback, "dirpath", None):
            print(f"Checkpoints are in {folder}")
        if (
            isinstance(self.model, CausalModel)
            and not self.model.is_for_chats
            and trainer.global_step
            and not self._options.trainer.fast_dev_run
        ):
            tokens = 60 if self.model.tokenizer.token_separator or self.model.tokenizer.has_documents else 300
            print(f"Sample:\n{printable(self.model.generate(max_tokens=tokens, temperature=0.7))}")

    def after_test(self) -> None:
        if self._options.json and self.trainer.is_global_zero:
            scores: dict[str, Any] = {name: float(score) for name, score in self.trainer.callback_metrics.items()}
            scores |= {"signatures": self.model.signatures()} if isinstance(self.model, Translator) else {}
            Path(self._options.json).parent.mkdir(parents=True, exist_ok=True)
            Path(self._options.json).write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")

    after_validate = after_test

    def _start_given_by_flags(self) -> Start | None:
        """A run that is resumed doesn't start from its `init_from` again."""
        path, weights = self._value_of("--ckpt_path"), self._command == "fit" and self._value_of("--init_from")
        if path is None or "://" in path:
            return Start.at(weights, is_new_run=True) if weights and path is None else None
        start = Start.at(path, latest=self._command == "fit")
        self._arguments[value_places(self._arguments, "--ckpt_path")[-1]] = start.path
        return start if start.is_ours else None

    def _take_vocabulary_of(self, start: Start) -> None:
        given, is_resumed = self._options.data.init_args, self._command == "fit" and not start.is_new_run
        is_pretrained = given.tokenizer is None and issubclass(_class_of(self._options.model), PretrainedLM)
        was_given = given.vocab is not None or self._options.init_from or is_pretrained
        if not self._has_flag("vocab") and (was_given or not is_resumed):
            given.vocab = start.path
            # The checkpoint has the outcome of these, so the run's own tokenizer needn't be found again.
            self._leave_out(*_VOCABULARY_DEFAULTS)
        if is_resumed and start.vocabularies:
            self.parser.add_instantiator(self._resumed_data, TextDataModule)
            if not any(each.fitted_kind for each in start.vocabularies):
                self._leave_out("min_count", "max_vocab")  # a stored config may have them beside a given tokenizer

    def _check_split_is_kept(self, trained: dict[str, Any]) -> None:
        """By the run's config, which checkpoints of every format have."""
        given, split = self._options.data.init_args, "test" if self._command == "test" else "val"
        if given[split] is not None or given.train is None or given.train != trained.get("train"):
            return
        for name in "split", "split_seed", "shuffle_split":
            if name in trained and name in given and json.loads(json.dumps(given[name])) != trained[name]:
                raise DataError(
                    f"The run had {name}={trained[name]}, so with {given[name]} it would be scored on text that it was "
                    f"trained on. Leave --data.{name} out, or pass other text as --data.{split}."
                )

    def _value_of(self, flag: str) -> str | None:
        places = value_places(self._arguments, flag)
        return self._arguments[places[-1]] if places else None

    def _has_flag(self, option: str) -> bool:
        return any(each.startswith((f"--data.{option}", f"--data.init_args.{option}")) for each in self._arguments)

    def _leave_out(self, *names: str) -> None:
        """Options of the data that a config gave, rather than a flag."""
        for name in names:
            if not self._has_flag(name):
                self._options.data.init_args[name] = _VOCABULARY_DEFAULTS[name]

    def _resumed_data(self, cls: Any, *args: Any, **options: Any) -> Any:
        """The model's sizes are read before Lightning loads the checkpoint, and would fit a vocabulary anew."""
        data = cls(*args, **options)
        data.use_vocabularies(self._start.vocabularies if self._start else [], resuming=True)
        return data

    @property
    def _options(self) -> Any:
        return self.config[self._command]


def _tell_what_is_overridden(configured: Any, used: Any) -> None:
    """The run may have had a flag that this job lacks, so a config can't be taken as a wish for a change."""
    for name, value in configured.model.get("init_args", {}).items():
        if name not in SIZES and (kept := used.model.init_args.get(name, value)) != value:
            notice = f"The checkpoint's {name}, {kept}, overrides the config's {value}. Pass --model.{name} to set it."
            print(printable(notice), file=sys.stderr)


def _class_of(section: Any) -> Any:
    module, _, name = section.class_path.rpartition(".")
    return getattr(sys.modules[module], name)
