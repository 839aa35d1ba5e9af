"""`fit`, `validate`, `test` and `predict`: LightningCLI, with what a checkpoint knows filled in."""

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar, TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from seqfeed.datamodules import DataError, TextDataModule, Tokenizer
from seqfeed.datamodules.toolkit import printable, read_checkpoint, vocabularies_in
from seqfeed.models import PredictionWriter
from seqfeed.models.base import TextModel, check_suits
from seqfeed.models.language import CausalModel
from seqfeed.models.loading import checkpoint_at, described_model
from seqfeed.models.pretrained_lm import PretrainedLM, tokenizer_of

from . import machine
from .arguments import CONFIG_FLAGS, Parser, as_config, is_plain, spelled_out, stored_sections, value_places
from .saving import LastCheckpoint, SaveConfig

_SIZES = ("vocab_size", "source_vocab_size", "target_vocab_size")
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
        self._ckpt_path: str | None = None
        self._vocabularies: list[Tokenizer] = []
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
        for size in _SIZES:
            parser.link_arguments(f"data.{size}", f"model.init_args.{size}", apply_on="instantiate")
        if self._command == "predict":
            parser.add_argument("--output", default="-", help="The file to write. By default, standard output.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_args([self._command, *self._completed_arguments()])
        if self._ckpt_path:  # else LightningCLI would put the checkpoint's options above the user's own
            self._options.ckpt_path = None

    def before_instantiate_classes(self) -> None:
        options = self._options
        model, data = _class_of(options.model), _class_of(options.data)
        if issubclass(data, TextDataModule) and issubclass(model, TextModel):
            check_suits(model, data)
            given = options.data.init_args
            if issubclass(model, PretrainedLM) and given.tokenizer is given.vocab is None:
                given.tokenizer = tokenizer_of(options.model.init_args.name)
        if self._ckpt_path:
            options.ckpt_path = self._ckpt_path
            if self._command == "fit" and self._vocabularies:
                self.parser.add_instantiator(self._resumed_data, TextDataModule)
                if issubclass(data, TextDataModule) and not any(each.fitted_kind for each in self._vocabularies):
                    self._leave_out("min_count", "max_vocab")  # a stored config may have them beside a given tokenizer
            if self._command != "fit" and issubclass(data, TextDataModule) and not self._has_flag("vocab"):
                options.data.init_args.vocab = self._ckpt_path
                # The checkpoint has the outcome of these, so the run's own tokenizer needn't be found again.
                self._leave_out(*_VOCABULARY_DEFAULTS)
        accelerator = options.trainer.accelerator
        if accelerator == "cpu" or (accelerator == "auto" and not torch.accelerator.is_available()):
            machine.keep_freed_memory()
            if options.trainer.precision == "bf16-mixed" and not machine.has_fast_bfloat16():
                print("This CPU has no bfloat16 instructions, so training is in float32.", file=sys.stderr)
                options.trainer.precision = "32-true"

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
        keeps_checkpoints = options.enable_checkpointing is not False and not options.fast_dev_run
        if self._command == "fit" and keeps_checkpoints and lacking(Checkpoint) and isinstance(self.model, TextModel):
            best = ModelCheckpoint(filename="best", monitor="val_loss", save_on_train_epoch_end=False)
            callbacks += [best, LastCheckpoint()]
        if self._command != "fit" and options.logger is None:
            kwargs["logger"] = False
        return super().instantiate_trainer(callbacks=callbacks, **kwargs)

    def after_fit(self) -> None:
        trainer = self.trainer
        if not trainer.is_global_zero:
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
        data.use_vocabularies(self._vocabularies, resuming=True)
        return data

    @property
    def _options(self) -> Any:
        return self.config[self._command]

    def _completed_arguments(self) -> list[str]:
        """In rising priority: config files or else the checkpoint's config, the checkpoint's model, other flags."""
        arguments = self._arguments
        places = value_places(arguments, "--ckpt_path")
        if not places or "://" in (path := arguments[places[-1]]):
            return arguments
        if not Path(path).exists():
            raise DataError(f"There is no checkpoint {path}. Pass the path of a .ckpt file.")
        path = arguments[places[-1]] = checkpoint_at(path, latest=self._command == "fit")
        checkpoint = read_checkpoint(path)
        if not (described := described_model(checkpoint)):
            return arguments
        self._ckpt_path, (model, options), self._vocabularies = path, described, vocabularies_in(checkpoint)
        if not is_plain(options):
            raise DataError(f"{path} names code to run among its model's options. Don't use it.")
        init_args = {name: value for name, value in options.items() if name not in _SIZES}
        own_model = as_config(model={"class_path": f"seqfeed.models.{model.__name__}", "init_args": init_args})
        if configs := value_places(arguments, *CONFIG_FLAGS):
            return [*arguments[: configs[-1] + 1], *own_model, *arguments[configs[-1] + 1 :]]
        sections = stored_sections(checkpoint)
        if self._command != "fit":
            sections.pop("trainer", None)
            if not sections and not any(each.partition("=")[0] == "--data" for each in arguments):
                raise DataError(f"{path} doesn't say what data it was trained on. Add --config, or --data.")
        elif "trainer" not in sections:
            raise DataError(f"{path} doesn't hold its whole config. Add --config with the run's config.yaml.")
        return [*as_config(**sections), *own_model, *arguments]


def _class_of(section: Any) -> Any:
    module, _, name = section.class_path.rpartition(".")
    return getattr(sys.modules[module], name)
