"""Contiguous lanes of running text, for truncated BPTT."""

from typing import Any

from .basics.errors import DataError
from .corpus.layouts import RunningText
from .corpus.part import Part
from .language import LMDataModule
from .plans.windows import LanePlan
from .serving.base import Request, Server
from .serving.windows import WindowServer


class StreamDataModule(LMDataModule):
    """Cuts running text into lanes. Row i of a batch continues row i of the one before, so nothing is shuffled."""

    plan_name = "lanes"
    is_shuffled = False
    layout = RunningText()

    def plan_options(self) -> dict[str, Any]:
        return {"seq_len": self.seq_len}

    def _check_can_mix(self) -> None:
        raise DataError(
            "StreamDataModule's lanes carry a model's state from batch to batch, so they can't serve a mixture. Use "
            "ChunkDataModule or PackedDataModule(whole=True), or give `train` a list of sources to read as one text."
        )

    def make_server(self, part: Part, request: Request) -> Server:
        plan = LanePlan(part.spans(joined=False), self.seq_len, request.batching)
        return WindowServer(plan, part.corpora[0], self._pad, indexed=request.predicting)
