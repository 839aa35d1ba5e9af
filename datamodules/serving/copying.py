"""Makes several small batches out of one array."""

from collections.abc import Iterator
from itertools import repeat

from torch import Tensor, from_numpy

from ..basics.arrays import Array
from .batches import LMBatch

# Small batches are made several at a time. This many int64 ids still fit a core's own cache.
SLAB_TOKENS = 1 << 15


def lm_batches(
    inputs: Array, targets: Array, reset: Array, totals: list[int], scored: Array | None, index: Array | None
) -> Iterator[LMBatch]:
    """A batch for each entry of the arrays' first axis."""

    def tensors(steps: Array | None) -> Iterator[Tensor | None]:
        return repeat(None) if steps is None else map(from_numpy, steps)

    return map(
        LMBatch,
        map(from_numpy, inputs),
        map(from_numpy, targets),
        map(from_numpy, reset),
        totals,
        tensors(scored),
        tensors(index),
    )
