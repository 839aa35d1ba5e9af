"""Inputs of any size."""

import random
import string
import sysconfig
from pathlib import Path
from typing import Any

from seqfeed.datamodules.basics.cache import Cache
from seqfeed.datamodules.formats import named

_TO_CYRILLIC = str.maketrans(string.ascii_letters, "".join(map(chr, [*range(0x430, 0x44A), *range(0x410, 0x42A)])))
_NEW_WORDS_A_PASS = 5000


def standard(name: str, split: str = "train") -> Any:
    return named.fetch(f"corpus:{name}", split, Cache())


def english(folder: Path, megabytes: int, *, cyrillic: bool = False) -> Path:
    """WikiText-2 over and over, in a new order and with new rare words each time, so that the vocabulary grows."""
    text, draw = standard("wikitext-2").read_text(encoding="utf-8"), random.Random(0)
    lines = (text.translate(_TO_CYRILLIC) if cyrillic else text).encode().splitlines(keepends=True)
    path, left = folder / f"{megabytes}{'-cyrillic' * cyrillic}.txt", megabytes * 10**6
    with path.open("wb") as file:
        while left > 0:
            draw.shuffle(lines)
            rare = (b" w%d" % draw.getrandbits(40) + line for line in lines[:_NEW_WORDS_A_PASS])
            block = b"".join([*rare, *lines[_NEW_WORDS_A_PASS:]])
            left -= file.write(block[: block.find(b"\n", left) + 1 or None])
    return path


def source_code(folder: Path, megabytes: int) -> Path:
    """The installed Python packages: real text that never repeats, with very many distinct words."""
    path = folder / "code.txt"
    with path.open("wb") as file:
        for module in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
            if file.tell() < megabytes * 10**6:
                file.write(module.read_text(encoding="utf-8", errors="ignore").encode())
    return path
