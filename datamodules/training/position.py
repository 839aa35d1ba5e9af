"""Where training stands in its data, and the check that a saved position belongs to this run."""

from dataclasses import dataclass, field
from typing import Any

from ..basics.errors import DataError

STATE_FORMAT = 1


@dataclass
class Position:
    epoch: int = 0
    step: int = 0
    """How many of the epoch's batches have been used."""
    finished: bool = False
    """Whether they were the epoch's last, which under `limit_train_batches` comes early."""
    trainer_epoch: int | None = None
    """The Trainer's own number for this epoch."""
    run: dict[str, Any] = field(default_factory=dict)
    """The data and the options that decided the batches so far."""
    moment: str = "start"
    """What the Trainer last did; see `resuming`."""
    validation_due: bool = False
    gradients_pending: bool = False

    def upcoming(self) -> tuple[int, int]:
        """The epoch and the step of the next batch."""
        return (self.epoch + 1, 0) if self.finished else (self.epoch, self.step)

    def check_continues(self, run: dict[str, Any]) -> None:
        """Refuse to go on with batches that wouldn't be those of the unbroken run."""
        if not self.run:
            return
        fresh_start = "To start a new run from its weights, use `load_from_checkpoint` and pass it as `vocab`."
        changes = [
            f"{name} was {self.run.get(name)!r} and is now {run.get(name)!r}"
            for name in {**self.run, **run}
            if name != "data" and self.run.get(name) != run.get(name)
        ]
        if changes:
            raise DataError(f"Can't resume from this checkpoint: {'; '.join(changes)}. Change that back. {fresh_start}")
        if self.run["data"] != run["data"]:
            raise DataError(
                "Can't resume from this checkpoint: it was trained on other data, or another split of it. "
                f"Pass the same `train`, `split` and reading options; the files may have moved. {fresh_start}"
            )


def check_format(state: dict[str, Any]) -> None:
    if state["seqfeed_format"] > STATE_FORMAT:
        raise DataError(f"This checkpoint has format {state['seqfeed_format']}, from a newer seqfeed. Upgrade seqfeed.")
