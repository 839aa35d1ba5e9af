"""Inputs. Text that is tokenized is never repeated, as that would flatter every cache of words."""

import json
import os
import string
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from seqfeed.datamodules.basics.cache import Cache
from seqfeed.datamodules.formats import named

_TO_CYRILLIC = str.maketrans(string.ascii_letters, "".join(map(chr, [*range(0x430, 0x44A), *range(0x410, 0x42A)])))


def standard(name: str, split: str = "train") -> Any:
    return named.fetch(f"corpus:{name}", split, Cache())


@cache
def mixed() -> list[str]:
    """The documents of the JSON Lines file in SEQFEED_BENCH_TEXT, or without one, source code."""
    if not (path := os.environ.get("SEQFEED_BENCH_TEXT")):
        return source_code(90)
    with open(path, encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def cyrillic() -> list[str]:
    """Part of the mixed text in other letters, which pretrained tokenizers cut into many tokens."""
    return [text.translate(_TO_CYRILLIC) for text in mixed()[: len(mixed()) // 5]]


def source_code(megabytes: int) -> list[str]:
    """The modules of the installed Python packages, each distinct one once."""
    modules: dict[str, None] = {}
    size = 0
    for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
        text = path.read_text(encoding="utf-8", errors="ignore")
        if text.strip() and text not in modules:
            modules[text] = None
            if (size := size + len(text)) > megabytes * 10**6:
                break
    return list(modules)


def distinct_lines(documents: list[str], longest: int) -> list[str]:
    """Those of 20 characters or more, with single spaces."""
    lines = (" ".join(line.split()) for document in documents for line in document.splitlines())
    return [line for line in dict.fromkeys(lines) if 20 <= len(line) <= longest]


def lines_of_code(count: int) -> list[str]:
    return distinct_lines(source_code(1 + count // 4000), 120)[:count]


def saved(documents: list[str], path: Path) -> Path:
    """As plain text, JSON Lines or Parquet, by the extension."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": documents}), path, row_group_size=1000)
    else:
        rows = documents if path.suffix == ".txt" else (json.dumps({"text": text}) for text in documents)
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(f"{row}\n" for row in rows)
    return path


def short_records(path: Path, count: int, seed: int = 0) -> Path:
    """Lines of 1 to 15 random words of two letters. They serve to measure memory and planning, not tokenizing."""
    draw = np.random.default_rng(seed)
    with path.open("wb") as file:
        for first in range(0, count, 10**6):
            ends = draw.integers(1, 16, min(count - first, 10**6)).cumsum()
            words = draw.integers(ord("a"), ord("z") + 1, (ends[-1], 3), np.uint8)
            words[:, 2] = ord(" ")
            words[ends - 1, 2] = ord("\n")
            words.tofile(file)
    return path
