"""The batches that seq2seq-attn's preprocessor stored."""

from typing import Any

from .basics.errors import DataError
from .basics.options import with_flat_options
from .corpus.part import Part
from .formats.registry import Data
from .paired import PairDataModule
from .plans.pairs import PairPlan, StoredPlan
from .serving.base import Request
from .serving.pairs import Framing, Pairs


@with_flat_options
class HDF5DataModule(PairDataModule):
    """Serves an HDF5 file's own batches, in a new order every epoch. `vocab` maps source and target to .dict files."""

    plan_name = "stored batches"

    def __init__(self, train: Data | None = None, *, start_symbol: bool = False, **options: Any) -> None:
        """Serve stored batches.

        Args:
            start_symbol: Keep BOS and EOS around each source, rather than strip them.
        """
        self.start_symbol = bool(start_symbol)
        self.framing = Framing(self.start_symbol, self.start_symbol)
        super().__init__(train, **options)

    def plan_options(self) -> dict[str, Any]:
        stored = {"start_symbol": self.start_symbol, "devices": self.feed.placement.devices}
        return {**super().plan_options(), **stored}

    def _plan(self, part: Part, pairs: Pairs, request: Request) -> PairPlan:
        offsets = part.prepared.batch_offsets
        if offsets is None and request.training:
            raise DataError(
                f"{part.name} isn't an .hdf5 or .h5 file. Rename it if it is one, or use ParallelDataModule."
            )
        if offsets is None or request.predicting:
            return super()._plan(part, pairs, request)
        return StoredPlan(
            pairs.lengths, offsets.searchsorted(pairs.records, "right"), request.devices, request.batching
        )
