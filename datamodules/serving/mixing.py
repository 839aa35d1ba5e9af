"""Serves a mixture: row by row where all rows have one width, and otherwise batch by batch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
from torch import from_numpy

from ..basics.arrays import offsets_of
from ..basics.joining import joined
from ..corpus.part import Part
from ..plans.mixed_rows import Joining
from ..plans.mixing import MixedBatchPlan, MixedPlan, Mixing
from .base import Server
from .batches import Batch
from .dealing import Placement
from .scored import scoring_only

_ROWS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class RowMixer:
    """The corpora are read as one, so that a batch of many costs no more to gather than a batch of one."""

    plan: Any
    server: Any
    seq_len: int
    pad: int

    def mixed(self, parts: Sequence[Part], servers: Sequence[Server], mixing: Mixing) -> "MixedServer":
        """Each step of the `servers` is one row."""
        corpora, marks = [part.corpora[0] for part in parts], [part.prepared.scored for part in parts]
        joining = Joining(offsets_of([len(each.ids) for each in corpora]), [bool(each.prefix) for each in corpora])
        plan = self.plan([each.plan for each in servers], mixing, self.seq_len, joining)
        whole = replace(corpora[0], ids=joined([each.ids for each in corpora]), prefix=max(c.prefix for c in corpora))
        scored = None
        if any(marks):
            scored = joined([own or len(corpus.ids) for own, corpus in zip(marks, corpora, strict=True)])
        gathering = scoring_only(self.server(plan, whole, self.pad, indexed=False), whole, scored)
        return _ByRows(plan, servers, gathering)


class MixedServer(Server):
    def __init__(self, mixed: MixedPlan[Any], servers: Sequence[Server]) -> None:
        super().__init__(mixed)
        self.mixed, self.servers = mixed, servers

    def left_out(self) -> dict[str, int]:
        return dict(sum((Counter(server.left_out()) for server in self.servers), Counter[str]()))


class _ByRows(MixedServer):
    def __init__(self, mixed: MixedPlan[Any], servers: Sequence[Server], gathering: Server) -> None:
        super().__init__(mixed, servers)
        self.plan, self._gathering = gathering.plan, gathering

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[Batch]:
        plan, batches = self.mixed, self._gathering.batches(epoch, first, placement)
        rows, at_once = placement.block_of(plan.rows).rows, max(min(_ROWS_AT_ONCE // plan.rows, 256), 1)
        for begin in range(first, plan.steps, at_once):
            corpora = plan.corpora(epoch, np.arange(begin, min(begin + at_once, plan.steps))).take(rows, 1)
            for own, batch in zip(map(from_numpy, corpora), batches, strict=False):
                batch.corpus = own
                yield batch


class ByBatches(MixedServer):
    def __init__(self, servers: Sequence[Server], mixing: Mixing) -> None:
        super().__init__(MixedBatchPlan([each.plan for each in servers], mixing), servers)

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[Batch]:
        mixing = self.mixed.mixing
        turns = self.mixed.turns_before(epoch := max(epoch, mixing.first_step - first), first).tolist()
        streams = [_endless(server, turn, placement) for server, turn in zip(self.servers, turns, strict=True)]
        for begin in range(first, self.plan.steps, _ROWS_AT_ONCE):
            slots = min(_ROWS_AT_ONCE, self.plan.steps - begin)
            for corpus in mixing.pattern.at(epoch + begin - mixing.first_step, slots)[0].tolist():
                yield numbered(next(streams[corpus]), corpus)


def _endless(server: Server, turn: int, placement: Placement) -> Iterator[Batch]:
    first_pass, step = divmod(turn, server.plan.steps)
    for epoch in count(first_pass):
        yield from server.batches(epoch, step * (epoch == first_pass), placement)


def numbered(batch: Batch, corpus: int) -> Batch:
    """A batch that is all of one corpus."""
    batch.corpus = from_numpy(np.where(batch.filler_rows(), -1, corpus))
    return batch
