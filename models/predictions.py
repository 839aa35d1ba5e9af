"""Collects predictions from every device, once each and in file order."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from seqfeed.datamodules.toolkit import from_every_data_rank, printable


class PredictionWriter(Callback):
    """Keeps the predictions in `predictions`, and writes one a line to `path` ("-" is standard output).

    For pairs, `predict_step` returns one item for each row. For language modelling it returns `[B, T]` numbers: running
    text then gives one for each token but the first, and packed lanes give each record's sum.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = path
        self.predictions: list[Any] = []
        self._collected: list[tuple[Any, Any]] = []

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._collected = []
        if trainer.is_global_zero and self.path not in (None, "-"):  # a bad path should fail before the work
            Path(self.path or "").parent.mkdir(parents=True, exist_ok=True)
            Path(self.path or "").open("a").close()

    def on_predict_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **_: Any) -> None:
        outputs, index = args[0], args[1].host.index.numpy()
        if index.ndim == 2:
            self._collected.append((index[index >= 0], outputs.float().numpy(force=True)[index >= 0]))
        else:
            rows = outputs.tolist() if hasattr(outputs, "tolist") else outputs
            self._collected.append((index[index >= 0], [rows[row] for row in np.flatnonzero(index >= 0)]))

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        numbers, values = zip(
            *(part for rank in from_every_data_rank(self._collected, trainer) for part in rank), strict=True
        )
        index, self._collected = np.concatenate(numbers), []
        if isinstance(values[0], np.ndarray):
            self.predictions = np.bincount(np.unique(index, return_inverse=True)[1], np.concatenate(values)).tolist()
        else:
            items = [item for part in values for item in part]
            self.predictions = [items[place] for place in np.argsort(index)]
        if trainer.is_global_zero and self.path is not None:
            text = "".join(f"{one_line(str(item))}\n" for item in self.predictions)
            if self.path == "-":
                sys.stdout.write(printable(text))
            else:
                Path(self.path).write_text(text, encoding="utf-8")


class HypothesisWriter(PredictionWriter):
    """The same for the translations that `validate` and `test` score. Named sets come one after another."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self.on_predict_start(trainer, pl_module)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if trainer.state.fn != "fit":
            self.on_predict_batch_end(trainer, pl_module, outputs, batch)
            numbers, _ = self._collected[-1]
            numbers += dataloader_idx << 48

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self.on_predict_end(trainer, pl_module)

    on_validation_start, on_validation_batch_end, on_validation_end = on_test_start, on_test_batch_end, on_test_end


def one_line(text: str) -> str:
    return text.replace("\r", " ").replace("\n", " ")
