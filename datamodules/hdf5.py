"""The batches that seq2seq-attn's preprocessor stored."""

from typing import Any

from .corpus.part import Part
from .errors import DataError
from .paired import PairDataModule
from .plans.base import Dealing, Plan
from .plans.pairs import Framing, StoredPlan


class HDF5DataModule(PairDataModule):
    """Serves an HDF5 file's own batches, in a new order every epoch. `vocab` maps source and target to .dict files."""

    def __init__(self, train: Any = None, *, start_symbol: bool = False, **options: Any) -> None:
        """Serve stored batches.

        Args:
            start_symbol: Keep the marks at both ends of each source, rather than strip them.
        """
        self.start_symbol = bool(start_symbol)
        self.framing = Framing(self.start_symbol, self.start_symbol)
        super().__init__(train, **options)

    def _plan_options(self) -> dict[str, Any]:
        stored = {"start_symbol": self.start_symbol, "the number of devices": self.placement().devices}
        return {"layout": "stored batches", **super()._plan_options(), **stored}

    def _make_plan(self, part: Part, dealing: Dealing, *, training: bool) -> Plan:
        if part.stored_batches is None and training:
            raise DataError(
                f"{part.name} isn't an .hdf5 or .h5 file. Rename it if it is one, or use ParallelDataModule."
            )
        if part.stored_batches is None or dealing.indexed:
            return super()._make_plan(part, dealing, training=training)
        pairs, skipped = self._pairs(part, training=training)
        return StoredPlan(pairs, part.stored_batches[pairs.records], dealing, skipped, with_references=not training)
