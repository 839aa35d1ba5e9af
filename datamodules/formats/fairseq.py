"""A data-bin folder, as fairseq-preprocess writes it: each split's files, and the dictionaries."""

import os
import re
from pathlib import Path
from typing import Any

from ..basics.errors import DataError

_SPLITS = {"train": "train", "val": "valid", "test": "test"}
_TRAINING_INDEX = re.compile(r"train\.(.+?-.+)\.[^.]+\.idx")


def data_bin(given: object) -> dict[str, Any]:
    """Those of "train", "val", "test" and "vocab" that it has, as a user could give them. Nothing if it is none."""
    if not isinstance(given, str | os.PathLike) or not any((folder := Path(given).expanduser()).glob("dict*.txt")):
        return {}
    directions = {found[1] for path in folder.glob("train.*.idx") if (found := _TRAINING_INDEX.fullmatch(path.name))}
    if len(directions) > 1:
        raise DataError(
            f"{given} has pairs for {' and '.join(sorted(directions))}. Pass the two .bin files of one as a "
            "source/target mapping, and its two dictionaries as `vocab`."
        )
    if not directions:
        files = {name: folder / f"{stem}.bin" for name, stem in _SPLITS.items() if (folder / f"{stem}.idx").exists()}
        return files | {"vocab": folder / "dict.txt"} if "train" in files else {}
    direction = directions.pop()
    sides = dict(zip(("source", "target"), direction.split("-", 1), strict=True))
    parts = {
        name: {side: folder / f"{stem}.{direction}.{language}.bin" for side, language in sides.items()}
        for name, stem in _SPLITS.items()
        if any(folder.glob(f"{stem}.{direction}.*.idx"))
    }
    return parts | {"vocab": {side: folder / f"dict.{language}.txt" for side, language in sides.items()}}
