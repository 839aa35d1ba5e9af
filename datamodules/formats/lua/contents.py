"""Opens a Torch7 data file, and checks what it holds."""

from typing import Any

import numpy as np

from ...basics.arrays import Array
from ...basics.errors import DataError
from ..files import File
from . import torch7


def load_data(file: File) -> Any:
    path = file.seekable_path()
    content = torch7.load(path, name=file.name)
    if isinstance(content, dict) and list(content) and set(content) == set(range(1, len(content) + 1)):
        listed = [content[key] for key in sorted(content)]
        content = listed if all_tensors(listed, 1) else content
    parts = content.values() if isinstance(content, dict) else content if isinstance(content, list) else [content]
    # Views can overlap, so a small file could otherwise ask for any amount of memory.
    if sum(part.size for part in parts if isinstance(part, np.ndarray)) > 4 * path.stat().st_size:
        raise DataError(f"{file.name} has tensors far larger than the file. Save contiguous copies of them.")
    return content


def all_tensors(items: Any, dimensions: int) -> bool:
    return all(isinstance(item, np.ndarray) and item.ndim == dimensions for item in items)


def check_eos(file: File, found: Array, eos: int | None) -> None:
    if np.any(found != eos):
        raise DataError(f"{file.name} doesn't fit `vocab`: their EOS tokens differ. Pass the dictionary made with it.")
