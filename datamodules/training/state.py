"""What checkpoints store, in the current format, beside what `run` has. `migrations` brings older ones to it.

A stored key is a field's name. A new field needs a default that describes the runs saved without it. Any other change,
or one to an epoch's order or to a random split, needs a new format.
"""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import Enum
from typing import Any, Self

from torch import Tensor

STATE_FORMAT = 2
FORMAT_KEY = "seqfeed_format"
RESUME_KEY = "seqfeed_resume"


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
