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


def load_model(path: str | os.PathLike[str], **options: Any) -> Any:
    """The model in a checkpoint or a run's folder, on the CPU and ready to use. `options` replace its own."""
    if Path(path, "config.json").is_file():
        return PretrainedLM.from_folder(os.fspath(path), **options).eval()
    checkpoint = read_checkpoint(path := checkpoint_at(path))
    if not (described := described_model(checkpoint)):
        raise DataError(f"{path} holds none of seqfeed's own models. Open it with its class's `load_from_checkpoint`.")
    model = described[0].described_by(checkpoint, described[1] | options)
    load_weights(model, checkpoint, path)
    return model.eval()


def load_weights(model: TextModel, checkpoint: dict[str, Any], path: object) -> None:
    """With the vocabulary that they belong to."""
    check_shapes(model, weights := weights_in(checkpoint, path), path)
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(weights)


def weights_in(checkpoint: dict[str, Any], path: object) -> dict[str, Any]:
    if "state_dict" not in checkpoint:
        raise DataError(
            f"{path} is sharded. Make one file of it with `python -m lightning.pytorch.utilities."
            "consolidate_checkpoint`, and pass that."
        )
    weights: dict[str, Any] = checkpoint["state_dict"]
    return weights


def check_shapes(model: TextModel, weights: dict[str, Any], path: object) -> None:
    own, saved = ({name: tuple(each.shape) for name, each in state.items()} for state in (model.state_dict(), weights))
    if unlike := [name for name in own | saved if own.get(name) != saved.get(name)]:
        raise DataError(
            f"The weights in {path} don't fit this model: {unlike[0]} is {saved.get(unlike[0], 'missing')} there, and "
            f"{own.get(unlike[0], 'missing')} here. Leave out the options that change the model's shape."
        )
