"""Contiguous lanes of running text, for truncated BPTT."""

from typing import Any

from .corpus.part import Part
from .language import LMDataModule
from .plans.base import Dealing, Plan
from .plans.windows import StreamPlan


class StreamDataModule(LMDataModule):
    """Cuts running text into lanes. Row i of a batch continues row i of the one before, so nothing is shuffled."""

    layout = "running"

    def _plan_options(self) -> dict[str, Any]:
        return {"layout": "lanes", "seq_len": self.seq_len, "seed": None, "shuffle": False}

    def _make_plan(self, part: Part, dealing: Dealing, *, training: bool) -> Plan:
        return StreamPlan(part.corpora[0].ids, part.spans(joined=False), self.seq_len, self._pad, dealing)
