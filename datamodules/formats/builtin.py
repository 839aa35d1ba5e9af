"""Small corpora that need no download, so that every shipped config runs as it is."""

import io
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import run_offsets
from ..cache import Cache, EntryWriter
from .sources import Texts

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_HDF5_MARKS = ("<blank>", "<unk>", "<s>", "</s>")
_HDF5_ROWS = 32


def _python_docs(_: Cache) -> Texts:
    from pydoc_data.topics import topics

    return Texts(line for topic in sorted(topics) for line in topics[topic].split("\n"))


def _numbers(count: int, seed: int) -> list[list[int]]:
    draw = random.Random(seed).random
    return [[int(10 * draw()) for _ in range(3 + int(6 * draw()))] for _ in range(count)]


def _made_up_pairs(_: Cache) -> dict[str, Texts]:
    """A made-up task: spell out a row of digits, last to first."""
    numbers = _numbers(6000, seed=0)
    return {
        "source": Texts(" ".join(map(str, digits)) for digits in numbers),
        "target": Texts(" ".join(_DIGITS[digit] for digit in reversed(digits)) for digits in numbers),
    }


def _made_up_hdf5(count: int, seed: int, cache: Cache) -> Path:
    """The same task, stored as seq2seq-attn's preprocessor would."""

    def write(writer: EntryWriter) -> dict[str, Any]:
        import h5py

        numbers = sorted(_numbers(count, seed), key=len)
        lengths = np.array([len(digits) + 2 for digits in numbers])
        bins = run_offsets(lengths)
        starts = np.concatenate([np.arange(bins[n], bins[n + 1], _HDF5_ROWS) for n in range(len(bins) - 1)])
        content = io.BytesIO()
        with h5py.File(content, "w") as file:
            for side, step in ("source", 1), ("target", -1):
                file[side] = [[3, *(5 + d for d in digits[::step]), 4] + [1] * (8 - len(digits)) for digits in numbers]
                file[f"{side}_size"] = [len(_HDF5_MARKS) + len(_DIGITS)]
            file["target_l_all"], file["batch_w"] = lengths, lengths[starts]
            file["batch_idx"], file["batch_l"] = starts + 1, np.diff(starts, append=count)
        writer.append("pairs.hdf5", content.getvalue())
        return {"holds": "made-up pairs", "sources": ["corpus:made-up-hdf5"]}

    return cache.entry(["made-up-hdf5", count, seed], write).folder / "pairs.hdf5"


def _made_up_dictionaries(cache: Cache) -> dict[str, Path]:
    words = {"source": "0123456789", "target": _DIGITS}

    def write(writer: EntryWriter) -> dict[str, Any]:
        for side in words:
            lines = (f"{word} {number}\n" for number, word in enumerate([*_HDF5_MARKS, *words[side]], 1))
            writer.append(f"{side}.dict", "".join(lines).encode())
        return {"holds": "made-up dictionaries", "sources": ["corpus:made-up-hdf5"]}

    folder = cache.entry(["made-up-dictionaries"], write).folder
    return {side: folder / f"{side}.dict" for side in words}


CORPORA: dict[str, dict[str, Callable[[Cache], Any]]] = {
    "python-docs": {"train": _python_docs},
    "made-up-pairs": {"train": _made_up_pairs},
    "made-up-hdf5": {"train": partial(_made_up_hdf5, 6000, 0), "vocab": _made_up_dictionaries},
}
