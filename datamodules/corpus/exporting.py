"""Exports a DataModule's data: one corpus to a folder, or each corpus of a mixture to a folder within it."""

import re
from typing import Any

from ..basics.errors import DataError
from ..formats.folders import Folder
from .export import export
from .naming import UNNAMED
from .splits import Splits


def export_all(splits: Splits, location: str, facts: dict[str, Any]) -> None:
    if not splits.has("train"):
        raise DataError("There is no training data to export. Pass `train`.")
    for member in splits.members:
        if not member.is_given("train"):
            split = next(filter(member.is_given, splits.sets))
            raise DataError(
                f"An export keeps `{split}` with the training corpus of the same name and options, and "
                f"{member.name or f'`{split}`'!r} has none. Leave it out, and pass it beside the export when you train."
            )
        if not re.fullmatch(r"(\w[\w .+-]*)?", member.name):
            raise DataError(f"The corpus {member.name!r} can't be the name of a folder. Rename it.")
    for member in splits.members:
        sets = {split: splits.prepared(split, member) for split in splits.sets if member.is_given(split)}
        own = facts | {"fractions": member.split.fractions, "split_seed": member.split.seed}
        folder = location if member.name == UNNAMED else Folder(location).address_of(member.name)
        export(folder, sets, splits.tokenizers, own)
