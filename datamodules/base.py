"""What the DataModules share: their common options, and Lightning's hooks."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from lightning.pytorch import LightningDataModule, Trainer
from torch import distributed

from .basics.cache import Cache
from .basics.errors import DataError, check_count
from .corpus.division import Split, checked_fractions
from .corpus.layouts import Layout
from .corpus.part import Part
from .corpus.splits import Splits
from .formats.reading import Reading, integer_type, unescaped
from .plans.base import Batching
from .serving.base import Request, Server
from .serving.dealing import Placement
from .serving.summary import SPLITS, Summary, describe
from .tokenizing.base import Tokenizer
from .tokenizing.options import Tokenizing
from .tokenizing.stored import tokenizer_from_state
from .training.loaders import Loader, StandaloneLoader, TrainingLoader
from .training.position import STATE_FORMAT, Position, check_format
from .training.ranks import from_every_rank
from .training.resuming import PositionTracker


class TextDataModule(LightningDataModule, ABC):
    """The base of every seqfeed DataModule."""

    layout: ClassVar[Layout]
    default_tokenizer: ClassVar[str] = "word"
    batch_size: int | None

    def __init__(
        self,
        train: Any = None,
        *,
        val: Any = None,
        test: Any = None,
        predict: Any = None,
        split: Sequence[float] = (0.9, 0.05, 0.05),
        split_seed: int = 0,
        tokenizer: str | os.PathLike[str] | None = None,
        vocab: Any = None,
        min_count: int = 1,
        max_vocab: int | None = None,
        lowercase: bool = False,
        shared_vocab: bool = False,
        normalize: bool | str | None = True,
        eval_batch_size: int = 32,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        encoding: str = "utf-8",
        newline: str | None = None,
        column: int | str | None = None,
        columns: Sequence[int | str] | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        skip_rows: int = 0,
        record: str | None = None,
        dtype: Any = None,
        num_ids: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        r"""Options that mean the same on every DataModule.

        Args:
            train: A path, glob, folder, address or `corpus:name`, a list of those, or Python data. For pairs, a
                source/target mapping of those, or one table.
            val: Like `train`. When given, `split` isn't used.
            test: Like `train`. When given, its share of `split` stays in training.
            predict: Like `train`; for pairs, the source side alone.
            split: The fractions of `train` for training, validation and test. 0 turns one off.
            split_seed: Decides a split that is drawn.
            tokenizer: char, byte, word, bpe, a tokenizer.json, or hf:NAME.
            vocab: An existing vocabulary: a saved tokenizer, a checkpoint or a Lua loader's dictionary.
            min_count: Rarer symbols become the unknown mark.
            max_vocab: The largest vocabulary, marks included. For bpe the default is 8000.
            lowercase: Whether to lower-case the text.
            shared_vocab: For pairs, fit one vocabulary on both sides.
            normalize: True is NFC for char and word. False is none. NFC, NFD, NFKC or NFKD apply to any tokenizer.
            eval_batch_size: Rows over all devices together, outside training.
            shuffle: Whether each epoch of training has a new order.
            seed: Decides those orders.
            drop_last: Leave the tail out of training, rather than pad and mask it.
            encoding: How text files were saved.
            newline: "\n" makes a bare CR text rather than a line end.
            column: The column of a table to read, by name or by number from 0.
            columns: The source's and the target's columns.
            header: Whether a TSV or CSV file has one. Named columns imply it.
            delimiter: What separates columns, if not a comma in .csv and a tab elsewhere.
            skip_rows: Lines to pass over above a table.
            record: What one sequence or document of a text file is: line or file.
            dtype: The type of the ids in a .bin file.
            num_ids: How many ids there are, when they come without a vocabulary. By default, the largest plus 1.
            cache_dir: By default SEQFEED_CACHE, or else the user's cache folder.
        """
        super().__init__()
        if train is None and val is None and test is None and predict is None:
            raise DataError("No data was given. Pass `train`, such as train='input.txt'.")
        check_count(eval_batch_size=eval_batch_size)
        check_count(0, seed=seed, split_seed=split_seed)
        chosen = (column,) if column is not None else tuple(columns or ())
        if columns is not None and (column is not None or len(chosen) != len(self.layout.sides)):
            raise DataError(f"`columns` is {columns!r}. Give two columns for pairs, or one as `column`, but not both.")
        self.eval_batch_size, self.shuffle, self.seed, self.drop_last = eval_batch_size, shuffle, seed, drop_last
        self.position = Position()
        self._splits = Splits(
            self.layout,
            {"train": train, "val": val, "test": test, "predict": predict},
            Reading(
                encoding, unescaped(newline), chosen, header, unescaped(delimiter), skip_rows, record,
                integer_type(dtype), num_ids,
            ),
            Tokenizing(
                os.fspath(tokenizer or self.default_tokenizer), vocab, min_count, max_vocab, lowercase, normalize,
                shared_vocab,
            ),
            Split(checked_fractions(split), split_seed, self._split_chunk()),
            self._special_tokens(),
            Cache(cache_dir),
        )  # fmt: skip
        self._plans: dict[str, tuple[object, Part, Server]] = {}
        self._tracked = self._announced = False

    @abstractmethod
    def _server(self, part: Part, request: Request) -> Server: ...

    @abstractmethod
    def _plan_options(self) -> dict[str, Any]:
        """The options of this class that decide which batches training gets."""

    def _special_tokens(self) -> tuple[str, ...]:
        return ("eos", "bos") if self.layout.has_records else ()

    def _split_chunk(self) -> int | None:
        return None

    def _check_enough(self, part: Part, server: Server) -> None:
        if not server.plan.steps:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in server.left_out().items())
            raise DataError(
                f"{part.name} leaves nothing to train on (left out: {reasons or 'nothing'}). "
                "Add data, lower `batch_size`, or loosen the options named."
            )

    @property
    def tokenizers(self) -> list[Tokenizer]:
        """One tokenizer, or for pairs two. The corpus is prepared first if that is what it takes."""
        return self._splits.tokenizers

    def has_split(self, split: str) -> bool:
        return self._splits.has(split)

    def part(self, split: str) -> Part:
        return self._splits.part(split)

    def server(self, split: str) -> Server:
        part, devices = self.part(split), self.placement().devices
        if split == "train":
            check_count(batch_size=self.batch_size)
            rows = self.batch_size and self.batch_size * devices
            request = Request(Batching(rows, self.seed if self.shuffle else None, self.drop_last), devices, True)
        else:
            request = Request(Batching(self.eval_batch_size), devices, predicting=split == "predict")
        options = request, self._plan_options()
        if (made := self._plans.get(split)) is None or made[0] != options or made[1] is not part:
            made = self._plans[split] = options, part, self._server(part, request)
        return made[2]

    def preview(self, split: str) -> Iterator[Any]:
        """The batches of a split's first epoch, without moving the position of training."""
        return iter(Loader(self, split))

    def summary(self, *splits: str) -> Summary:
        """Vocabulary sizes, and for each split its records, tokens, unknown rate, padding and what is left out."""
        figures = {
            name: describe(self.part(name), self.server(name)) for name in splits or SPLITS if self.has_split(name)
        }
        sides = ("source_", "target_") if self.layout.has_pairs else ("",)
        sizes = {f"{side}vocab_size": each.vocab_size for side, each in zip(sides, self.tokenizers, strict=True)}
        return Summary(**figures, **sizes)

    def prepare_data(self) -> None:
        trainer = self._running_trainer()
        if trainer is not None and trainer.state.fn != "fit":
            return  # a checkpoint's vocabulary is still to come, so the loader prepares what it needs
        self._splits.refresh()
        if self.has_split("train") or self._splits.has_fixed_vocabulary:
            self._announce(*(SPLITS[:3] if trainer else SPLITS))

    def setup(self, stage: str | None = None) -> None:
        self._splits.refresh()
        trainer = self._running_trainer()
        if trainer is not None:
            PositionTracker(self).attach(trainer)
            self._tracked = True
            if stage == "fit" and (trainer.global_step == 0 or not self.position.run):
                self.position = Position(epoch=trainer.current_epoch)
        if stage == "fit":
            self.part("train")
            if trainer is not None:
                self.check_ranks_agree("train", "val")

    def train_dataloader(self) -> Any:
        self._check_enough(self.part("train"), self.server("train"))
        return self._handed_out(TrainingLoader(self, "train"))

    def val_dataloader(self) -> Any:
        trainer = self._running_trainer()
        if not self.has_split("val") and (trainer is None or trainer.state.fn == "fit"):
            return []
        return self._evaluation_loader("val")

    def test_dataloader(self) -> Any:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> Any:
        return self._evaluation_loader("predict")

    def state_dict(self) -> dict[str, Any]:
        vocabularies = [tokenizer.state_dict() for tokenizer in self.tokenizers]
        return {"seqfeed_format": STATE_FORMAT, "vocabularies": vocabularies, "position": asdict(self.position)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Training goes on from the saved position. Anything else takes only the vocabulary."""
        check_format(state_dict)
        saved = [tokenizer_from_state(state) for state in state_dict["vocabularies"]]
        trainer = self._running_trainer()
        resuming = self.has_split("train") and (trainer is None or trainer.state.fn == "fit")
        self._splits.use_vocabularies(saved, adopt=not resuming)
        if resuming:
            self.restore_position(state_dict["position"])

    def restore_position(self, saved: dict[str, Any]) -> None:
        position = Position(**saved)
        position.check_continues(self.current_run)
        if position.moment == "in a loop":
            position.moment = "after a step"
        self.position = position

    @property
    def current_run(self) -> dict[str, Any]:
        """What decides the training batches. The number of devices doesn't, as long as the total batch stays."""
        return {
            "batch_size x devices": self.batch_size and self.batch_size * self.placement().devices,
            "seed": self.seed if self.shuffle else None,
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            **self._plan_options(),
            "data": self.part("train").fingerprint,
        }

    def placement(self) -> Placement:
        if (trainer := self._running_trainer()) is not None:
            sharding = trainer.distributed_sampler_kwargs or {}
            return Placement(
                sharding.get("rank", trainer.global_rank), sharding.get("num_replicas", trainer.world_size)
            )
        if distributed.is_available() and distributed.is_initialized():
            return Placement(distributed.get_rank(), distributed.get_world_size())
        return Placement(0, 1)

    def fitting_trainer(self) -> Trainer | None:
        """The Trainer that moves the position just now, if any."""
        trainer = self._running_trainer()
        return trainer if self._tracked and trainer is not None and trainer.state.fn == "fit" else None

    def check_ranks_agree(self, *splits: str) -> None:
        """Refuse ranks that hold different data. Every rank must call this."""
        if self.placement().devices == 1 or not distributed.is_initialized():
            return
        held: dict[str, object] = {
            f"{name} data": self.part(name).fingerprint for name in splits if self.has_split(name)
        }
        held["vocabulary"] = [tokenizer.fingerprint for tokenizer in self.tokenizers]
        held["batch options"] = self.current_run if "train" in splits else self.eval_batch_size
        everyones = from_every_rank(held)
        for rank, theirs in enumerate(everyones):
            if different := [name for name in everyones[0] | theirs if everyones[0].get(name) != theirs.get(name)]:
                raise DataError(
                    f"Rank {rank} holds different data from rank 0: the {different[0]} differs. "
                    "Give every node the same files and options."
                )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_plans": {}}

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer is not None and self.trainer.state.status == "running" else None

    def _announce(self, *splits: str) -> None:
        summary = self.summary(*splits)
        if not self._announced and self.placement().rank == 0:
            print(summary, file=sys.stderr)
        self._announced = True

    def _evaluation_loader(self, split: str) -> Any:
        if not self.server(split).plan.steps:
            raise DataError(f"{self.part(split).name} has nothing to score: it is blank, or a single token. Add text.")
        if self._running_trainer() is not None:
            self._announce(split)
        return self._handed_out(Loader(self, split))

    def _handed_out(self, loader: Loader) -> Any:
        return loader if self._running_trainer() is not None else StandaloneLoader(loader)
