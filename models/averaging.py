"""Averages the weights of a run's checkpoints."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import RESUME_KEY, read_checkpoint, same_ids, vocabularies_in

from .loading import checkpoint_at, weights_in
from .selecting import KEPT_FILES

Location = str | os.PathLike[str]
_OF_TRAINING = ("optimizer_states", "lr_schedulers", "loops", "callbacks", RESUME_KEY)


def average_checkpoints(given: Location | Sequence[Location], output: Location) -> list[Path]:
    """From the kept checkpoints of a run's folder, or from a list of files. It returns those that it averaged.

    The result is a checkpoint to score, decode or fine-tune, but has no optimizer to resume with.
    """
    listed = [given] if isinstance(given, str | os.PathLike) else given
    paths = [path for each in listed for path in (_kept_in(Path(each)) if Path(each).is_dir() else [Path(each)])]
    if len(paths) < 2:
        raise DataError(f"{listed[0]} has only one kept checkpoint. Train with --keep 5, or name several files.")
    if Path(output).exists() and (
        "optimizer_states" in read_checkpoint(output) or any(map(Path(output).samefile, paths))
    ):
        raise DataError(f"{output} is a checkpoint that would be lost. Choose another `output`.")
    latest, *others = sorted(
        ((read_checkpoint(path), path) for path in paths), key=lambda each: -each[0]["global_step"]
    )
    for other in others:
        if _shapes(*other) != _shapes(*latest) or not same_ids(vocabularies_in(other[0]), vocabularies_in(latest[0])):
            raise DataError(f"{other[1]} has another model or vocabulary than {latest[1]}. Average those of one run.")
    averaged = {key: value for key, value in latest[0].items() if key not in _OF_TRAINING}
    weights, means = averaged["state_dict"], dict[object, torch.Tensor]()
    for name, own in list(weights.items()):
        if torch.is_tensor(own) and own.is_floating_point():
            place = own.data_ptr(), own.shape, own.stride()  # tied weights stay one tensor
            if place not in means:
                total = sum((other["state_dict"][name] for other, _ in others), own.double())
                means[place] = (total / len(paths)).to(own.dtype)
            weights[name] = means[place]
    Path(output).parent.mkdir(parents=True, exist_ok=True)
    torch.save(averaged, partial := f"{output}.partial")
    os.replace(partial, output)
    return paths


def _kept_in(run: Path) -> list[Path]:
    """Those of `keep`; or else those of a checkpoint callback of the user's."""
    folder = Path(checkpoint_at(run, latest=True)).parent
    others = [path for path in folder.glob("*.ckpt") if path.stem not in ("best", "last")]
    return sorted(folder.glob(KEPT_FILES)) or sorted(others) or [folder / "best.ckpt"]


def _shapes(checkpoint: dict[str, Any], path: Path) -> dict[str, object]:
    return {name: getattr(each, "shape", None) for name, each in weights_in(checkpoint, path).items()}
