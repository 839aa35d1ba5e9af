"""Opens a checkpoint of any reference model."""

import os
from typing import Any

from seqfeed.datamodules import DataError
from seqfeed.datamodules.toolkit import read_checkpoint

from .base import MODEL_KEY, TextModel
from .recurrent_lm import CharRNN, LanguageModel
from .seq2seq import Seq2Seq
from .transformer_lm import TransformerLM
from .transformer_seq2seq import TransformerSeq2Seq

_CLASSES: dict[str, type[TextModel]] = {
    cls.__name__: cls for cls in (CharRNN, LanguageModel, TransformerLM, Seq2Seq, TransformerSeq2Seq)
}


def described_model(checkpoint: dict[str, Any]) -> tuple[type[TextModel], dict[str, Any]] | None:
    """The reference model that a checkpoint holds, with its options. No checkpoint can name other code to run."""
    path = str(checkpoint.get(MODEL_KEY, {}).get("class"))
    if not path.startswith("seqfeed.") or (name := path.rpartition(".")[2]) not in _CLASSES:
        return None
    return _CLASSES[name], {key: value for key, value in checkpoint["hyper_parameters"].items() if key[0] != "_"}


def load_model(path: str | os.PathLike[str]) -> Any:
    """The model in a checkpoint, on the CPU and ready to generate or translate."""
    checkpoint = read_checkpoint(path)
    if not (described := described_model(checkpoint)):
        raise DataError(f"{path} holds none of seqfeed's own models. Open it with its class's `load_from_checkpoint`.")
    if "state_dict" not in checkpoint:
        raise DataError(
            f"{path} is sharded. Make one file of it with `python -m lightning.pytorch.utilities."
            "consolidate_checkpoint`, and pass that."
        )
    model = described[0](**described[1])
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()
