"""What decides a run's batches, and where it stands in them. Checkpoints store these, by the rules in `state`."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

FORMAT1_DATA = "format 1: "
"""Marks a fingerprint that was taken as format 1 took it."""


@dataclass(frozen=True)
class Strand:
    """One corpus in a mixture. Its *turns* are its rows, or in a mixture of whole batches, its batches."""

    data: str
    """The fingerprint of its training split."""
    salt: str | None
    """With the run's seed, it decides the corpus's shuffles."""
    block_size: int | None
    stratified_from: int = 0
    turns_per_pass: int = 0
    share: float = 0.0
    """Of all turns."""
    taken: int = 0
    """Its turns before the mixture's first step."""


@dataclass(frozen=True)
class Mixture:
    strands: dict[str, Strand]
    turns_per_step: int
    steps_per_epoch: int
    first_step: int = 0
    """Counted over all epochs. It is later than 0 if the run has changed course."""


@dataclass(frozen=True)
class Course:
    """What a run's earlier steps have settled, beside its options."""

    mixture: Mixture | None = None
    planned_rows: int | None = None
    """The rows of a step before the batch size was changed. The order of the rows is still planned in such steps."""
    used_rows: tuple[int, int] | None = None
    """An epoch, and how many of its rows had been used when that change left the run inside a step."""
    changes: int = 0
    """How often it has gone on with other updates than it would have taken."""


@dataclass(frozen=True)
class Run:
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
    """The fields of the `Split`, with what it held out. A mixture has those of each corpus under "corpora"."""
    course: Course = field(default_factory=Course)
    steps: int | None = None
    """Of an epoch."""
    accumulated: int | None = None
    """The steps of one update, if a Trainer ran it."""

    @property
    def planned_rows(self) -> int | None:
        return self.course.planned_rows or self.rows

    def differences(self, other: "Run") -> dict[str, tuple[Any, Any]]:
        """Each option that gives the other different batches, with both values."""
        ours, theirs = self._choices(), other._choices()
        both = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
        return {name: values for name, values in both.items() if values[0] != values[1]}

    def _choices(self) -> dict[str, Any]:
        common = {name: getattr(self, name) for name in ("plan", "data", "rows", "shuffle", "seed", "drop_last")}
        return common | {name: value for name, value in self.options.items() if value}

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        course = Course(**values.get("course", {}))
        if mixture := values.get("course", {}).get("mixture"):
            strands = {name: Strand(**strand) for name, strand in mixture["strands"].items()}
            course = replace(course, mixture=Mixture(**mixture | {"strands": strands}))
        return replace(cls(**values), course=course)


@dataclass
class Position:
    """Where training stands in its data."""

    epoch: int = 0
    step: int = 0
    """How many of the epoch's batches have been used."""
    finished: bool = False
    """Whether they were the epoch's last, which under `limit_train_batches` comes early."""
    run: Run | None = None
    earlier_steps: int = 0
    """The planned steps that earlier epochs used. A mixture goes on from there, so a short epoch skips nothing."""

    @property
    def planned_epoch(self) -> int:
        """What the plan knows the epoch by."""
        return self.earlier_steps if self.run and self.run.course.mixture else self.epoch

    @property
    def used_rows(self) -> int:
        """In this epoch, filler included. Under a token budget alone, each step counts as one."""
        rows, used = self.run and self.run.rows, self.run and self.run.course.used_rows
        return max(self.step * (rows or 1), used[1] if used and used[0] == self.planned_epoch else 0)

    def upcoming(self) -> "Position":
        """The same position, but at the start of the next epoch if this one is finished."""
        if not self.finished:
            return replace(self)
        steps = self.step
        if self.run and (mixture := self.run.course.mixture):
            steps = min(-(-self.used_rows // (self.run.planned_rows or 1)), mixture.steps_per_epoch)
        return Position(self.epoch + 1, run=self.run, earlier_steps=self.earlier_steps + steps)

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> Self:
        return replace(cls(**values), run=Run.from_plain(values["run"]) if values["run"] else None)
