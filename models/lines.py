"""Works through separate lines in batches of like length."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqfeed.datamodules import DataError


class LineScore(NamedTuple):
    log_probability: float
    """In nats."""
    tokens: int
    """Those that were scored, with the one that ends the line."""

    @property
    def perplexity(self) -> float:
        return math.exp(min(-self.log_probability / max(self.tokens, 1), 700))


class LineError(DataError):
    """One of the given lines can't be used. A command that reads a file in blocks says which of the file's that is."""

    def __init__(self, number: int, fault: str) -> None:
        super().__init__(f"Line {number + 1:,} {fault}")
        self.number, self.fault = number, fault


def check_length(number: int, tokens: int, limit: int) -> None:
    if tokens > limit:
        raise LineError(number, f"has {tokens:,} tokens, and the limit is {limit:,}. Break it into sentences.")


def groups_of(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    """The lines' numbers, from the longest to the shortest."""
    waiting, done = sorted(range(len(lengths)), key=lambda number: -lengths[number]), 0
    while done < len(waiting):
        yield (group := waiting[done : done + max(most_tokens // max(lengths[waiting[done]], 1), 1)])
        done += len(group)


def padded(rows: Sequence[Sequence[int]], blank: int) -> Tensor:
    values = np.full((len(rows), max(*map(len, rows), 1)), blank, np.int64)
    for own, row in zip(values, rows, strict=True):
        own[: len(row)] = row
    return torch.from_numpy(values)
