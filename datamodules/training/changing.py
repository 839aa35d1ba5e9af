"""How a saved run goes on when its data or its options have changed."""

from dataclasses import dataclass, replace
from typing import Any

from ..basics.errors import DataError
from ..corpus.naming import UNNAMED
from ..corpus.splits import Splits
from .held_out import check_still_held_out
from .run import Course, Position, Run, Strand
from .servers import Servers, mixing_of

_LABELS = {"plan": "layout", "rows": "batch_size x devices", "devices": "the number of devices"}
_FRESH_START = "To start a new run from its weights, use `load_from_checkpoint` and pass it as `vocab`."
_ALLOW = "Or pass allow_changes=True to go on with the change."


@dataclass(frozen=True)
class Change:
    position: Position
    saved: Run
    asked: Run
    servers: Servers
    splits: Splits

    def new_position(self, *, is_allowed: bool) -> Position:
        """Or a refusal, if the batches wouldn't be those of the unbroken run and that isn't allowed."""
        saved, asked = self.saved, self.asked
        if not (differences := saved.differences(asked)):
            return replace(self.position, run=saved)
        if self._only_rows_differ(differences):
            if saved.accumulated and self._rows_per_update(saved) == self._rows_per_update(asked):
                return self._regrouped(has_same_updates=True)
            if is_allowed and "steps_per_epoch" not in asked.options:
                return self._regrouped(has_same_updates=False)
        if not is_allowed or "plan" in differences:
            raise _refusal(differences)
        if "data" in differences:
            check_still_held_out(saved, self.splits)
        return self._in_new_mixture() if self.splits.is_named("train") else self._as_far_along()

    def _only_rows_differ(self, differences: dict[str, tuple[Any, Any]]) -> bool:
        """An epoch may also have been restated in the new steps."""
        if not (self.saved.rows and self.asked.rows) or differences.keys() - {"steps_per_epoch"} != {"rows"}:
            return False
        before, now = differences.get("steps_per_epoch", (0, 0))
        has_same_epoch = (before or 0) * self.saved.rows == (now or 0) * self.asked.rows
        return has_same_epoch and self.servers.can_regroup(self.saved, self.asked.rows)

    @staticmethod
    def _rows_per_update(run: Run) -> int:
        return (run.rows or 0) * (run.accumulated or 0)

    def _regrouped(self, *, has_same_updates: bool) -> Position:
        """The same rows in the same order, from the first that is unused."""
        position, course, used = self.position, self.saved.course, self.position.used_rows
        step, rest = divmod(used, self.asked.rows or 1)
        course = replace(course, planned_rows=self.saved.planned_rows)
        if (rest and not position.finished) or not has_same_updates:
            course = replace(course, used_rows=(position.planned_epoch, used), changes=course.changes + 1)
            step = self._at_an_update(step)
        if course.planned_rows == self.asked.rows and not course.used_rows:
            course = replace(course, planned_rows=None)
        run = replace(self.asked, course=course)
        steps = self.servers.for_training(run).plan.steps
        return replace(position, step=steps if self._has_ended_its_epoch else min(step, steps), run=run)

    def _as_far_along(self) -> Position:
        """One corpus goes on in its epoch, with the same share of that done."""
        run = replace(self.asked, course=Course(changes=self.saved.course.changes + 1))
        steps, position = self.servers.for_training(run).plan.steps, self.position
        done = position.step / (self.saved.steps or steps * (run.rows or 1) / (self.saved.rows or 1))
        return replace(position, step=self._within(int(done * steps), steps), run=run)

    def _in_new_mixture(self) -> Position:
        """Each corpus that stays goes on in its pass. If its rows have changed, the same share of that is done."""
        position, staying = self.position, self._staying()
        mixture = self.servers.mixture_for(self.asked, staying)
        strands = dict(mixture.strands)
        for name, old in staying.items():
            new, (passes, done) = strands[name], divmod(old.taken, old.turns_per_pass or 1)
            is_same_order = old.salt is None and old.data == new.data and self._keeps_its_rows
            if not is_same_order:
                done = done * new.turns_per_pass // (old.turns_per_pass or 1)
            strands[name] = replace(new, taken=passes * new.turns_per_pass + min(done, new.turns_per_pass))
        step = self._within(position.step, mixture.steps_per_epoch)
        mixture = replace(mixture, strands=strands, first_step=position.earlier_steps + step)
        course = Course(mixture, changes=self.saved.course.changes + 1)
        return replace(position, step=step, run=replace(self.asked, course=course))

    def _staying(self) -> dict[str, Strand]:
        """By their new names, each with all the turns that it has `taken`."""
        old, parts = self._strands_so_far(), self.splits.parts("train")
        gone = {strand.data: strand for name, strand in old.items() if name not in parts}
        found = {name: old.get(name) or gone.pop(part.fingerprint, None) for name, part in parts.items()}
        return {name: strand for name, strand in found.items() if strand}

    def _strands_so_far(self) -> dict[str, Strand]:
        saved, position, planned_rows = self.saved, self.position, self.saved.planned_rows or 1
        if not (mixture := saved.course.mixture):
            # Its plain shuffle lasts to the end of its pass. Its rows are counted with any filler.
            turn_rows = 1 if self.servers.has_fixed_shape else planned_rows
            count = -(-(saved.steps or position.step + 1) * (saved.rows or 1) // turn_rows)
            taken = position.epoch * count + min(-(-position.used_rows // turn_rows), count)
            return {UNNAMED: Strand(saved.data, None, saved.block_size, position.epoch + 1, count, taken=taken)}
        rows = min(position.used_rows, mixture.steps_per_epoch * planned_rows)
        rows += (position.earlier_steps - mixture.first_step) * planned_rows
        turns = mixing_of(mixture).pattern.at(-(-rows * mixture.turns_per_step // planned_rows), 0)[1].tolist()
        strands = zip(mixture.strands.items(), turns, strict=True)
        return {name: replace(strand, taken=strand.taken + more) for (name, strand), more in strands}

    @property
    def _keeps_its_rows(self) -> bool:
        return self.saved.differences(self.asked).keys() <= {"data", "weights", "temperature", "steps_per_epoch"}

    @property
    def _has_ended_its_epoch(self) -> bool:
        return self.position.finished and self.position.step >= (self.saved.steps or 0)

    def _within(self, step: int, steps: int) -> int:
        return steps if self._has_ended_its_epoch else self._at_an_update(min(step, steps - 1))

    def _at_an_update(self, step: int) -> int:
        return step - step % (self.asked.accumulated or 1)


def _refusal(differences: dict[str, tuple[Any, Any]]) -> DataError:
    changes = [
        f"{_LABELS.get(name, name)} was {before!r} and is now {now!r}"
        for name, (before, now) in differences.items()
        if name != "data"
    ]
    if changes:
        ways = _FRESH_START if "plan" in differences else f"{_ALLOW} {_FRESH_START}"
        return DataError(f"Can't resume from this checkpoint: {'; '.join(changes)}. Change that back. {ways}")
    return DataError(
        "Can't resume from this checkpoint: it was trained on other data, or another split of it. Pass the same "
        f"`train`, `split` and reading options; the files may have moved. {_ALLOW} {_FRESH_START}"
    )
