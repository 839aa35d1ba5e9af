"""Opens a checkpoint of any reference model."""

import os
from pathlib import Path
from typing import Any

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import read_checkpoint

from .base import MODEL_KEY, TextModel
from .pretrained_lm import PretrainedLM
from .recurrent_lm import CharRNN, LanguageModel
from .seq2seq import Seq2Seq
from .transformer_lm import TransformerLM
from .transformer_seq2seq import TransformerSeq2Seq

_CLASSES: dict[str, type[TextModel]] = {
    cls.__name__: cls for cls in (CharRNN, LanguageModel, TransformerLM, PretrainedLM, Seq2Seq, TransformerSeq2Seq)
}


def described_model(checkpoint: dict[str, Any]) -> tuple[type[TextModel], dict[str, Any]] | None:
    """The reference model that a checkpoint holds, with its options. No checkpoint can name other code to run."""
    path = str(checkpoint.get(MODEL_KEY, {}).get("class"))
    if not path.startswith("seqfeed.") or (name := path.rpartition(".")[2]) not in _CLASSES:
        return None
    return _CLASSES[name], {key: value for key, value in checkpoint["hyper_parameters"].items() if key[0] != "_"}


def checkpoint_at(path: str | os.PathLike[str], *, latest: bool = False) -> str:
    """The path itself, or in a run's folder its best checkpoint, or its `latest`. Of several, the newest counts."""
    folder = Path(path)
    if not folder.is_dir() or (folder / "meta.pt").is_file():
        return os.fspath(path)
    places = ("", "checkpoints/", "version_*/checkpoints/", "lightning_logs/version_*/checkpoints/")
    for name in ("last.ckpt", "*.ckpt") if latest else ("best.ckpt", "last.ckpt", "*.ckpt"):
        if found := [each for place in places for each in folder.glob(place + name)]:
            return str(max(found, key=lambda each: each.stat().st_mtime_ns))
    raise DataError(f"There is no checkpoint in {path}. Pass a .ckpt file, or the folder of a run.")


def load_model(path: str | os.PathLike[str]) -> Any:
    """The model in a checkpoint or a run's folder, on the CPU and ready to generate or translate."""
    if Path(path, "config.json").is_file():
        return PretrainedLM.from_folder(os.fspath(path)).eval()
    checkpoint = read_checkpoint(path := checkpoint_at(path))
    if not (described := described_model(checkpoint)):
        raise DataError(f"{path} holds none of seqfeed's own models. Open it with its class's `load_from_checkpoint`.")
    if "state_dict" not in checkpoint:
        raise DataError(
            f"{path} is sharded. Make one file of it with `python -m lightning.pytorch.utilities."
            "consolidate_checkpoint`, and pass that."
        )
    model = described[0].described_by(checkpoint, described[1])
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()
