"""Small corpora that need no download, so that every shipped config runs as it is."""

import inspect
import io
import random
from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..basics.arrays import run_offsets
from ..basics.cache import Cache
from ..basics.entries import EntryWriter
from .memory import Texts

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_HDF5_SPECIAL_TOKENS = ("<blank>", "<unk>", "<s>", "</s>")
_HDF5_ROWS = 32


def _python_docs(_: Cache) -> Texts:
    from pydoc_data.topics import topics

    lines = (" ".join(line.split()) for topic in sorted(topics) for line in topics[topic].split("\n"))
    return Texts(line for line in lines if not line.startswith(("|", "+", "**", "==", "--")))  # tables and rules


def _python_code(_: Cache) -> Texts:
    """A few modules of the standard library, paragraph by paragraph."""
    sources = (inspect.getsource(import_module(name)) for name in ("argparse", "difflib", "textwrap", "zipfile"))
    return Texts(part.strip("\n") for source in sources for part in source.split("\n\n") if part.strip())


def _numbers() -> list[list[int]]:
    draw = random.Random(0).random
    return [[int(10 * draw()) for _ in range(3 + int(6 * draw()))] for _ in range(6000)]


def _made_up_pairs(_: Cache) -> dict[str, Texts]:
    """A made-up task: spell out a row of digits, last to first."""
    numbers = _numbers()
    return {
        "source": Texts(" ".join(map(str, digits)) for digits in numbers),
        "target": Texts(" ".join(_DIGITS[digit] for digit in reversed(digits)) for digits in numbers),
    }


def _made_up_chats(_: Cache) -> list[dict[str, str]]:
    """The times tables, asked in a few ways."""
    ways = ("What is {} times {}?", "Multiply {} by {}.", "How much is {} x {}?")
    sums = [(way, a, b) for way in ways for a in range(2, 13) for b in range(2, 13)]
    return [{"prompt": way.format(a, b), "completion": f"{a} times {b} is {a * b}."} for way, a, b in sums]


def stored_as_hdf5(pairs: list[list[list[int]]], vocab_sizes: Sequence[int], rows: int) -> bytes:
    """Pairs of 0-based ids with their BOS and EOS, as seq2seq-attn's preprocessor would store them."""
    import h5py

    pairs = sorted(pairs, key=lambda pair: len(pair[0]))
    lengths = np.array([list(map(len, pair)) for pair in pairs])
    starts = np.concatenate([np.arange(*span, rows) for span in pairwise(run_offsets(lengths[:, 0]))])
    content, width = io.BytesIO(), int(lengths.max())
    with h5py.File(content, "w") as file:
        for number, side in enumerate(("source", "target")):
            file[side] = np.array([pair[number] + [0] * (width - len(pair[number])) for pair in pairs]) + 1
            file[f"{side}_size"] = [vocab_sizes[number]]
        file["target_l_all"], file["batch_w"] = lengths[:, 1], lengths[starts, 0]
        file["batch_idx"], file["batch_l"] = starts + 1, np.diff(starts, append=len(pairs))
    return content.getvalue()


def _made_up_hdf5(cache: Cache) -> Path:
    """The same task, in stored batches."""

    def write(writer: EntryWriter) -> dict[str, Any]:
        first, numbers = len(_HDF5_SPECIAL_TOKENS), _numbers()
        pairs = [[[2, *(first + digit for digit in digits[::step]), 3] for step in (1, -1)] for digits in numbers]
        writer.append("pairs.hdf5", stored_as_hdf5(pairs, [first + len(_DIGITS)] * 2, _HDF5_ROWS))
        return {"holds": "made-up pairs", "sources": ["corpus:made-up-hdf5"]}

    return cache.entry(["made-up-hdf5"], write).folder / "pairs.hdf5"


def _made_up_dictionaries(cache: Cache) -> dict[str, Path]:
    words = {"source": "0123456789", "target": _DIGITS}

    def write(writer: EntryWriter) -> dict[str, Any]:
        for side in words:
            lines = (f"{word} {number}\n" for number, word in enumerate([*_HDF5_SPECIAL_TOKENS, *words[side]], 1))
            writer.append(f"{side}.dict", "".join(lines).encode())
        return {"holds": "made-up dictionaries", "sources": ["corpus:made-up-hdf5"]}

    folder = cache.entry(["made-up-dictionaries"], write).folder
    return {side: folder / f"{side}.dict" for side in words}


CORPORA: dict[str, dict[str, Callable[[Cache], Any]]] = {
    "python-docs": {"train": _python_docs},
    "python-code": {"train": _python_code},
    "made-up-pairs": {"train": _made_up_pairs},
    "made-up-chats": {"train": _made_up_chats},
    "made-up-hdf5": {"train": _made_up_hdf5, "vocab": _made_up_dictionaries},
}
