"""What checkpoints store, in the current format. `migrations` brings older ones to it.

A stored key is a field's name. A new field needs a default that describes the runs saved without it. Any other change,
or one to an epoch's order or to a random split, needs a new format.
"""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import Enum
from typing import Any, Self

from torch import Tensor

from ..basics.errors import DataError

STATE_FORMAT = 2
FORMAT_KEY = "seqfeed_format"
FORMAT1_DATA = "format 1: "
"""Marks a fingerprint that was taken as format 1 took it."""
RESUME_KEY = "seqfeed_resume"
_FRESH_START = "To start a new run from its weights, use `load_from_checkpoint` and pass it as `vocab`."
_LABELS = {"plan": "layout", "rows": "batch_size x devices", "devices": "the number of devices"}


@dataclass(frozen=True)
class Run:
    """What decides the training batches."""

    plan: str
    data: str
    """The fingerprint of the training split."""
    rows: int | None
    """Over all devices together."""
    shuffle: bool
    seed: int | None
    drop_last: bool
    options: dict[str, Any]
    """The plan's own options. One that is off (None, False or 0) is the same as one that is missing."""
    devices: int | None = None
    """Only for information: a plan that depends on it has it among its `options`."""
    block_size: int | None = None
    """The most records that are planned together. None is the whole corpus."""
    split: dict[str, Any] | None = None
    """The fields of the `Split`, with the boundaries that it had."""

    def check_continued_by(self, other: "Run") -> None:
        """Refuse to go on with batches that wouldn't be those of the unbroken run."""
        before, now = self._choices(), other._choices()
        changes = [
            f"{_LABELS.get(name, name)} was {before.get(name)!r} and is now {now.get(name)!r}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        if changes:
            raise DataError(
                f"Can't resume from this checkpoint: {'; '.join(changes)}. Change that back. {_FRESH_START}"
            )
        if self.data != other.data:
            raise DataError(
                "Can't resume from this checkpoint: it was trained on other data, or another split of it. "
                f"Pass the same `train`, `split` and reading options; the files may have moved. {_FRESH_START}"
            )

    def _choices(self) -> dict[str, Any]:
        common = {name: getattr(self, name) for name in ("plan", "rows", "shuffle", "seed", "drop_last")}
        return common | {name: value for name, value in self.options.items() if value}


@dataclass
class Position:
    """Where training stands in its data."""

    epoch: int = 0
    step: int = 0
    """How many of the epoch's batches have been used."""
    finished: bool = False
    """Whether they were the epoch's last, which under `limit_train_batches` comes early."""
    run: Run | None = None

    def upcoming(self) -> "Position":
        """The same position, but at the start of the next epoch if this one is finished."""
        return Position(self.epoch + 1, run=self.run) if self.finished else replace(self)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        return replace(cls(**values), run=Run(**values["run"]) if values["run"] else None)


class Stage(Enum):
    """What Lightning's loop did last. Each stage leaves the work of those below it still to do."""

    UPDATED = "updated"
    """The optimizer has taken the batch, but its schedulers haven't."""
    STEPPED = "stepped"
    VALIDATED = "validated"
    """The validation that was due after the batch is over."""
    BATCH_DONE = "batch_done"
    """Schedulers that watch a score at each step have seen it."""
    EPOCH_ENDED = "epoch_ended"
    """The `on_train_epoch_end` hooks have run."""
    BETWEEN_EPOCHS = "between_epochs"
    """Schedulers that watch a score at each epoch have seen it. The point's epoch is the one to come."""


@dataclass(frozen=True)
class Point:
    """A moment of Lightning's loop."""

    stage: Stage
    epoch: int
    batches: int
    """Those done in this epoch."""
    total_batches: int
    is_last_batch: bool = False
    validation_due: bool = False
    accumulating: bool = False
    """Whether there are gradients that no update has used yet."""

    @property
    def is_inside_an_epoch(self) -> bool:
        return self.stage not in (Stage.EPOCH_ENDED, Stage.BETWEEN_EPOCHS)


@dataclass(frozen=True)
class RankState:
    """What one process has of its own."""

    data_rank: int
    """Processes that share one model in parts get the same rows, and have the same data rank."""
    random: dict[str, Any]
    carried: dict[str, list[Tensor]]
    epoch_sums: dict[str, list[Tensor]] = field(default_factory=dict)
    """The running values of what the model logs with `on_epoch=True`."""


@dataclass(frozen=True)
class Mark:
    """A point from which a run can go on, with all that Lightning doesn't store."""

    point: Point | None
    """None when the data isn't seqfeed's, so that the loop is left alone."""
    ranks: list[RankState]
    """Every rank's; after a crash, only the one's that saved."""
    metrics: dict[str, Tensor] = field(default_factory=dict)
    early_stopping: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each such callback's state, from before any check that the point's stage includes."""

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        point = values["point"] and replace(Point(**values["point"]), stage=Stage(values["point"]["stage"]))
        return replace(cls(**values), point=point, ranks=[RankState(**rank) for rank in values["ranks"]])


@dataclass(frozen=True)
class Resume:
    world_size: int
    data_ranks: int
    latest: Mark
    gradients: list[dict[str, Tensor]] = field(default_factory=list)
    """Each rank's accumulated gradients at `latest`, if they could be saved."""
    last_update: Mark | None = None
    """While gradients accumulate, where they began. A run goes back to it if it lacks them."""

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        marks: dict[str, Any] = {
            name: values[name] and Mark.from_plain(values[name]) for name in ("latest", "last_update")
        }
        return replace(cls(**{name: value for name, value in values.items() if name != FORMAT_KEY}), **marks)


def stored(**values: Any) -> dict[str, Any]:
    """Values in a form that loads with `weights_only=True`, under the format's number."""
    return {FORMAT_KEY: STATE_FORMAT, **_plain(values)}


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], str):
        return list(map(_plain, value))
    return value.value if isinstance(value, Enum) else value
