"""What the DataModules share: their common options, and Lightning's hooks."""

import inspect
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from itertools import chain
from typing import Any, ClassVar, Literal, NoReturn

from lightning.pytorch import LightningDataModule, Trainer

from .basics.cache import Cache
from .basics.errors import DataError, check_count
from .basics.options import with_flat_options
from .basics.workers import Workers
from .corpus.division import Split, checked_fractions
from .corpus.exported_member import settled_by_export
from .corpus.exporting import export_all
from .corpus.layouts import Layout
from .corpus.membership import sets_of
from .corpus.naming import UNNAMED
from .corpus.part import Part
from .corpus.splits import Splits
from .formats.reading import FormatName
from .formats.registry import Data, Location
from .plans.weighting import Weighting
from .serving.base import Request, Server
from .serving.mixing import RowMixer
from .tokenizing.base import Tokenizer
from .tokenizing.options import Tokenizing, Vocabulary
from .training.feed import Feed
from .training.hyperparameters import apart_from, loggable
from .training.loaders import Loader, StandaloneLoader, TrainingLoader
from .training.resume import ExactResume
from .training.servers import nothing_to_train_on
from .training.summary import SPLITS, Summary, summarized

_OTHER_LIGHTNING = (
    "seqfeed is built on `lightning`. Import Trainer and LightningModule from lightning.pytorch, not pytorch_lightning."
)


@with_flat_options
class TextDataModule(LightningDataModule, ABC):
    """The base of every seqfeed DataModule."""

    layout: Layout
    plan_name: ClassVar[str]
    """What checkpoints call its kind of batch."""
    is_shuffled: ClassVar[bool] = True
    default_tokenizer: ClassVar[str] = "word"
    batch_size: int | None

    def __init__(
        self,
        train: Data | None = None,
        *,
        val: Data | None = None,
        test: Data | None = None,
        predict: Data | None = None,
        weights: Mapping[str, float] | None = None,
        temperature: float | None = None,
        steps_per_epoch: int | None = None,
        split: Sequence[float] = (0.9, 0.05, 0.05),
        split_seed: int = 0,
        tokenizer: Vocabulary | None = None,
        vocab: Vocabulary | None = None,
        special_tokens: Mapping[str, str] | None = None,
        split_special_tokens: bool = False,
        min_count: int = 1,
        max_vocab: int | None = None,
        lowercase: bool = False,
        shared_vocab: bool = False,
        normalize: bool | Literal["NFC", "NFD", "NFKC", "NFKD"] | None = True,
        eval_batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        drop_last: bool = False,
        allow_changes: bool = False,
        format: FormatName | None = None,
        encoding: str = "utf-8",
        newline: str | None = None,
        column: int | str | None = None,
        columns: Sequence[int | str] | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        skip_rows: int = 0,
        record: Literal["line", "file"] | None = None,
        dtype: str | type | None = None,
        num_ids: int | None = None,
        cache_dir: Location | None = None,
        workers: int | None = None,
        executor: str | Executor | None = None,
    ) -> None:
        r"""Options that mean the same on every DataModule.

        Args:
            train: A path, glob, folder, address or `corpus:name`, a list of those, or Python data. For pairs, a
                source/target mapping of those, or one table. A mixture maps a name to each corpus.
            val: Like `train`. When given, nothing is held out of `train`. Each named corpus gets a loader of its own.
            test: Like `train`. When given, no test split is held out of `train`.
            predict: Like `train`; for pairs, the source side alone.
            weights: For a mixture, each corpus's share of the tokens, by its name. By default, its size.
            temperature: Makes those shares the sizes to the power 1 / temperature instead.
            steps_per_epoch: The length of a mixture's epoch. By default, as many steps as its corpora fill together.
            split: The fractions of `train` for training, validation and test. 0 turns one off.
            split_seed: The seed of a random split.
            tokenizer: char, byte, word or bpe to fit one; or hf:NAME, a folder, a tokenizer.json, a SentencePiece
                model or a tokenizer object. For pairs it may be a source/target mapping.
            vocab: An existing vocabulary: a saved tokenizer, a checkpoint, or a dictionary of fairseq, OpenNMT or a
                Lua loader.
            special_tokens: Which of a given tokenizer's tokens are bos, eos, pad and unk, by their spellings.
            split_special_tokens: Read a pretrained tokenizer's special tokens as text where the text spells them.
            min_count: Rarer tokens become the unknown token.
            max_vocab: The largest vocabulary, special tokens included. For bpe the default is 8000.
            lowercase: Whether to lower-case the text.
            shared_vocab: For pairs, fit one vocabulary on both sides.
            normalize: True is NFC for char and word. False is none. NFC, NFD, NFKC or NFKD apply to any tokenizer.
            eval_batch_size: Rows over all devices together, outside training.
            shuffle: Whether each epoch of training has a new order.
            seed: The seed of those orders. By default a resumed checkpoint's, else seed_everything's, else 0.
            drop_last: Leave an incomplete last batch out of training, rather than pad it.
            allow_changes: Let a resumed run go on with other data, weights or batches than it was saved with.
            format: What the files are, whatever their extensions say.
            encoding: How text files were saved.
            newline: "\n" makes a bare CR text rather than a line end.
            column: The column of a table to read, by name or by number from 0.
            columns: The source's and the target's columns, or for chats the prompt's and the answer's.
            header: Whether the first row of a TSV or CSV file names its columns. Named columns imply it.
            delimiter: What separates columns, if not a comma in .csv and a tab elsewhere.
            skip_rows: Lines to skip at the top of each file.
            record: Whether a record of a text file is a line or the whole file.
            dtype: The type of the ids in a .bin file.
            num_ids: How many ids there are, when they come without a vocabulary. By default, the largest plus 1.
            cache_dir: By default SEQFEED_CACHE, or else the user's cache folder.
            workers: How many of this machine's cores prepare the data. By default, all.
            executor: What prepares the shards instead: a concurrent.futures.Executor, or a Dask scheduler's address.
        """
        super().__init__()
        if train is None and val is None and test is None and predict is None:
            raise DataError("No data was given. Pass `train`, such as train='input.txt'.")
        check_count(eval_batch_size=eval_batch_size)
        check_count(0, seed=seed, split_seed=split_seed)
        self.eval_batch_size, self.shuffle, self.seed, self.drop_last = eval_batch_size, shuffle, seed, drop_last
        tokenizing = Tokenizing(
            len(self.layout.sides), self.layout.has_records, self.default_tokenizer, tokenizer, vocab, special_tokens,
            split_special_tokens, min_count, max_vocab, lowercase, normalize, shared_vocab, self.layout.has_chats,
            self.layout.template is not None,
        )  # fmt: skip
        reading = {
            "column": column, "columns": columns, "format": format, "encoding": encoding, "newline": newline,
            "header": header, "delimiter": delimiter, "skip_rows": skip_rows, "record": record, "dtype": dtype,
            "num_ids": num_ids,
        }  # fmt: skip
        given = {"train": train, "val": val, "test": test, "predict": predict}
        division = Split(checked_fractions(split), split_seed, self._split_chunk())
        sets = sets_of(given, self.layout, reading, division, Cache(cache_dir))
        self._splits = Splits(sets, tokenizing, self._special_tokens(), Workers(workers, executor))
        self.weighting, self.allow_changes = Weighting(weights, temperature, steps_per_epoch), allow_changes
        if self._splits.is_named("train"):
            self._check_can_mix()
        self.weighting.check(self.corpus_names("train"))
        self.feed = Feed(self, self._splits)
        self._announced = False

    @abstractmethod
    def make_server(self, part: Part, request: Request) -> Server:
        """Plan one split's batches, and choose what gathers them."""

    @abstractmethod
    def plan_options(self) -> dict[str, Any]:
        """The options of this class that decide which batches training gets, by the names that checkpoints keep."""

    def row_mixer(self) -> RowMixer | None:
        """For batches of one shape whose rows are independent. Any others are mixed batch by batch."""
        return None

    def _check_can_mix(self) -> None:
        """Refuse a mixture if a model needs each batch to follow the one before."""

    def _special_tokens(self) -> tuple[str, ...]:
        return ("eos", "bos") if self.layout.has_records else ()

    def _split_chunk(self) -> int | None:
        return None

    def _check_enough(self, part: Part, server: Server) -> None:
        if not server.plan.steps:
            raise nothing_to_train_on(part, server)

    @property
    def tokenizers(self) -> list[Tokenizer]:
        """One tokenizer, or for pairs two. The corpus is prepared first if that is what it takes."""
        return self._splits.tokenizers

    def use_vocabularies(self, tokenizers: list[Tokenizer], *, resuming: bool) -> None:
        """Take a checkpoint's, so that none is fitted. A Trainer has this done when it loads the checkpoint."""
        self._splits.use_vocabularies(tokenizers, resuming=resuming)

    def has_split(self, split: str) -> bool:
        return self._splits.has(split)

    def corpus_names(self, split: str) -> list[str]:
        """In the order that `batch.corpus` numbers them. Empty if the split's corpora have no names."""
        return list(self._splits.sets[split]) if self._splits.is_named(split) else []

    def parts(self, split: str) -> list[Part]:
        return list(self._splits.parts(split).values())

    def part(self, split: str, name: str = UNNAMED) -> Part:
        if name not in (parts := self._splits.parts(split)):
            raise DataError(f"`{split}` has the corpora {self.corpus_names(split)}. Name one of them.")
        return parts[name]

    def preview(self, split: str) -> Iterator[Any]:
        """The batches of a split's first epoch, without moving the position of training."""
        names = [UNNAMED] if split == "train" else self._splits.parts(split)
        return chain.from_iterable(Loader(self.feed, split, name) for name in names)

    def summary(self, *splits: str) -> Summary:
        """Vocabulary sizes, and for each split its records, tokens, unknown rate, padding and what is left out."""
        return summarized(self.feed, list(filter(self.has_split, splits or SPLITS)))

    def export(self, folder: Location) -> None:
        """Write the prepared corpus, with its vocabulary and splits, to a folder or address. That is then a source."""
        facts = {"made_by": type(self).__name__, "layout": self.layout.name, "options": self._asked}
        export_all(self._splits, os.fspath(folder), facts)

    def prepare_data(self) -> None:
        trainer = self.feed.running_trainer
        if trainer is not None and trainer.state.fn != "fit":
            return  # a checkpoint's vocabulary is still to come, so the loader prepares what it needs
        self._splits.refresh()
        if self.has_split("train") or self._splits.has_fixed_vocabulary:
            self._announce(*(SPLITS[:3] if trainer else SPLITS))

    def setup(self, stage: str | None = None) -> None:
        self._splits.refresh()
        if trainer := self.feed.running_trainer:
            ExactResume.attach(trainer)
        if stage == "fit":
            self.parts("train")

    def train_dataloader(self) -> Any:
        server = self.feed.server("train")
        if not self._splits.is_named("train"):
            self._check_enough(self.part("train"), server)
        return self._handed_out(TrainingLoader(self.feed))

    def val_dataloader(self) -> Any:
        trainer = self.feed.running_trainer
        if not self.has_split("val") and (trainer is None or trainer.state.fn == "fit"):
            return []
        return self._evaluation_loader("val")

    def test_dataloader(self) -> Any:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> Any:
        return self._evaluation_loader("predict")

    def state_dict(self) -> dict[str, Any]:
        return self.feed.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.feed.load_state_dict(state_dict)

    def note_options(self, options: dict[str, Any]) -> None:
        self.hparams.update(loggable(options))
        self._log_hyperparams = True
        defaults = {name: each.default for name, each in inspect.signature(type(self).__init__).parameters.items()}
        self._asked = settled_by_export(options, defaults)
        self._splits.check_options(self._asked)

    @property
    def hparams_initial(self) -> Any:
        return apart_from(self.trainer, self.hparams)

    @property
    def trainer(self) -> Trainer | None:
        return self.feed.trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        if type(trainer).__module__.startswith("pytorch_lightning."):
            raise DataError(_OTHER_LIGHTNING)
        if trainer is not None or hasattr(self, "feed"):
            self.feed.trainer = trainer

    def __str__(self) -> str:
        """Lightning's own would prepare every split, and fails on named loaders."""
        return f"{type(self).__name__}(train={self.hparams.get('train', ...)!r})"

    def __iter__(self) -> NoReturn:
        """The other package's Trainer takes a DataModule that it doesn't know for a loader."""
        raise DataError(f"A DataModule is no loader; its `train_dataloader()` is. {_OTHER_LIGHTNING}")

    def _announce(self, *splits: str) -> None:
        summary = self.summary(*splits)
        if not self._announced and self.feed.placement.rank == 0:
            print(summary, file=sys.stderr)
        self._announced = True

    def _evaluation_loader(self, split: str) -> Any:
        parts, members = self._splits.parts(split), self._splits.sets[split]
        loaders = {name: loader for name in parts if len(loader := Loader(self.feed, split, name))}
        # A small corpus's whole share may have gone to training with its copies in another corpus.
        if empty := [name for name in parts if name not in loaders and (members[name].is_given(split) or not loaders)]:
            raise DataError(f"{parts[empty[0]].name} has nothing to score: it is blank, or a single token. Add text.")
        if self.feed.running_trainer is not None:
            self._announce(split)
        handed_out = {name: self._handed_out(loader) for name, loader in loaders.items()}
        return handed_out.get(UNNAMED, handed_out)

    def _handed_out(self, loader: Loader) -> Any:
        return loader if self.feed.running_trainer is not None else StandaloneLoader(loader)
