"""Lightning's checkpoint files."""

import os
from typing import Any

import torch

from ..basics.errors import DataError


def read_checkpoint(path: str | os.PathLike[str], name: str | None = None) -> dict[str, Any]:
    """A checkpoint's content, without running any code in it and without reading its tensors yet.

    A sharded one is a folder, of which this reads all but the weights and the optimizers.
    """
    file = os.path.join(path, "meta.pt") if os.path.isdir(path) else path
    try:
        return dict(torch.load(file, map_location="cpu", weights_only=True, mmap=True))
    except Exception as error:  # a damaged archive or pickle can raise almost anything
        cause = str(error).partition("\n")[0]
        raise DataError(
            f"{name or path} can't be read as a checkpoint: {cause}. Check the path and the file."
        ) from error
