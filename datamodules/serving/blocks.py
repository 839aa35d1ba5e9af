"""Serves a split a block at a time, each by a server of its own."""

from collections.abc import Iterator
from dataclasses import replace

from ..basics.threads import map_ahead
from ..corpus.part import Part
from ..plans.blocks import BlockPlan, Blocks, Figures, batching_of
from .base import MakeServer, Request, Server
from .batches import Batch
from .dealing import Placement


def server_for(part: Part, request: Request, make: MakeServer, block_size: int | None, options: object) -> Server:
    """`options` are all else that `make` depends on, as plain values."""
    blocks = Blocks(part.places, block_size, are_spread=request.batching.seed is not None)
    if len(blocks) == 1:
        return make(part.block(*blocks.stretches(0)), request)
    return BlockServer(part, request, make, blocks, options)


class BlockServer(Server):
    plan: BlockPlan

    def __init__(self, part: Part, request: Request, make: MakeServer, blocks: Blocks, options: object) -> None:
        self._part, self._request, self._make, self._blocks = part, request, make, blocks
        self._latest: tuple[int, Server] | None = None
        # No figure that training counts on depends on the seed.
        any_seed = replace(request, batching=replace(request.batching, seed=0 if blocks.are_spread else None))

        def figures_of(block: int) -> Figures:
            server = self._made(block, any_seed)
            return Figures(server.plan.steps, server.plan.tokens(), server.plan.padding(), server.left_out())

        question = ["blocks", Figures._fields, repr(blocks), repr(any_seed), options]
        figures = part.remembered(question, lambda: list(map_ahead(figures_of, range(len(blocks)))))
        super().__init__(BlockPlan([Figures(*each) for each in figures], lambda n: self._of(n).plan, request.batching))

    def batches(self, epoch: int, first: int, placement: Placement) -> Iterator[Batch]:
        for block, own_first in self.plan.blocks_from(epoch, first):
            yield from self._of(block).batches(epoch, max(first - own_first, 0), placement)

    def _of(self, block: int) -> Server:
        if self._latest is None or self._latest[0] != block:
            self._latest = None  # so that its memory is free for the next
            self._latest = block, self._made(block, self._request)
        return self._latest[1]

    def _made(self, block: int, request: Request) -> Server:
        own = replace(request, batching=batching_of(block, request.batching))
        return self._make(self._part.block(*self._blocks.stretches(block)), own)
