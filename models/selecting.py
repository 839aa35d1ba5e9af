"""Picks a run's best checkpoints by a score, and stops the run when that no longer improves."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.callbacks.early_stopping import EarlyStoppingReason

from seqfeed.datamodules import DataError, TextDataModule
from seqfeed.datamodules.toolkit import check_count, read_checkpoint

from .translator import Translator

KEPT_FILES = "best-step=*.ckpt"
_DIRECTIONS = {
    "min": r"loss|perplexity|ppl|bp[bc]|err|[wct]er\b",
    "max": r"bleu|chrf|acc|f1|rouge|precision|recall|auc",
}


def monitored(score: str) -> dict[str, Any]:
    """The arguments by which Lightning's callbacks follow a score, such as bleu, loss/web or val_accuracy."""
    kind = score.partition("/")[0]
    modes = [mode for mode, names in _DIRECTIONS.items() if re.search(names, kind.lower())]
    if not modes:
        raise DataError(
            f"It isn't known whether {score!r} should rise or fall. Choose one such as loss or bleu, "
            "or give Lightning's own ModelCheckpoint a `monitor` and a `mode`."
        )
    return {"monitor": f"val_{score}" if kind in Translator.scores_logged else score, "mode": modes[0]}


def _validation_fingerprints(trainer: Trainer) -> list[str] | None:
    data = getattr(trainer, "datamodule", None)
    if isinstance(data, TextDataModule) and data.has_split("val"):
        return sorted(part.fingerprint for part in data.parts("val"))
    return None


class Patience(EarlyStopping):
    """Stops after this many validations without a better `best` score. A resumed run may be given more.

    It counts afresh if that run has other validation data, whose scores don't compare with the earlier ones.
    """

    def __init__(self, patience: int, best: str = "loss") -> None:
        check_count(patience=patience)
        super().__init__(patience=patience, check_on_train_epoch_end=False, **monitored(best))
        self._scored_on: list[str] | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        before, self._scored_on = self._scored_on, _validation_fingerprints(trainer)
        if before not in (None, self._scored_on):
            self.wait_count, self.best_score = 0, torch.tensor(torch.inf if self.mode == "min" else -torch.inf)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scored_on": self._scored_on}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})
        self._scored_on = state_dict.get("scored_on")
        if self.stopping_reason is EarlyStoppingReason.PATIENCE_EXHAUSTED and self.wait_count < self.patience:
            self.stopping_reason = EarlyStoppingReason.NOT_STOPPED


class _Kept(NamedTuple):
    score: float
    step: int
    path: str


class BestCheckpoints(ModelCheckpoint):
    """Keeps `best.ckpt` of the whole run, however often that is resumed, and with `keep` so many beside it.

    A run that ends between two validations gets one more.
    """

    def __init__(self, best: str = "loss", keep: int = 1, dirpath: str | None = None) -> None:
        check_count(keep=keep)
        filename = "best" if keep == 1 else "best-{step}"
        super().__init__(dirpath, filename, save_top_k=keep, save_on_train_epoch_end=False, **monitored(best))
        self._scored_on: list[str] | None = None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scored_on": self._scored_on}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The files themselves say what was kept. That may have changed since this state was saved."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._scored_on = _validation_fingerprints(trainer)
        if trainer.ckpt_path:
            kept = trainer.strategy.broadcast(
                self._brought_from(Path(trainer.ckpt_path).parent) if trainer.is_global_zero else []
            )
            self.best_k_models = {each.path: torch.tensor(each.score) for each in kept}
            if kept:
                self.best_model_path, self.best_model_score = kept[0].path, self.best_k_models[kept[0].path]
                self.kth_best_model_path, self.kth_value = kept[-1].path, self.best_k_models[kept[-1].path]

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        is_last = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        skips_epochs = (trainer.check_val_every_n_epoch or 1) > 1
        is_unscored = is_last and (skips_epochs or trainer.val_check_interval != 1.0)
        if trainer.enable_validation and (
            is_unscored or trainer.should_stop or trainer.global_step == trainer.max_steps
        ):
            trainer.should_stop = True  # Lightning then validates, in any epoch that it validates in
            trainer.check_val_every_n_epoch = trainer.check_val_every_n_epoch and 1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        before = self.best_model_path
        super().on_validation_end(trainer, pl_module)
        if self.save_top_k > 1 and self.best_model_path != before:
            trainer.save_checkpoint(self._best_path)

    @property
    def _best_path(self) -> str:
        return os.path.join(self.dirpath or "", "best.ckpt")

    def _brought_from(self, folder: Path) -> list[_Kept]:
        """The best of an earlier job's, as copies in this one's folder."""
        found = {each.step: each for path in sorted(folder.glob("best*.ckpt")) if (each := self._as_kept(path))}
        ranked = sorted(found.values(), key=lambda each: each.score * (1 if self.mode == "min" else -1))
        brought = []
        for each in ranked[: self.save_top_k]:
            brought.append(each._replace(path=self.format_checkpoint_name({"step": torch.tensor(each.step)})))
            self._copy(each.path, brought[-1].path)
        if brought and self.save_top_k > 1:
            self._copy(ranked[0].path, self._best_path)
        return brought

    def _as_kept(self, path: Path) -> _Kept | None:
        """None if it was picked by another score or on other data, or if its job was killed while writing it."""
        try:
            checkpoint = read_checkpoint(path)
        except DataError:
            return None
        for state in checkpoint.get("callbacks", {}).values():
            is_alike = state.get("monitor") == self.monitor and state.get("scored_on") in (None, self._scored_on)
            if is_alike and state.get("current_score") is not None:
                return _Kept(float(state["current_score"]), checkpoint["global_step"], str(path.resolve()))
        return None

    def _copy(self, source: str, target: str) -> None:
        if source != os.path.realpath(target):
            self._fs.makedirs(self.dirpath, exist_ok=True)
            self._fs.put(source + "/" * os.path.isdir(source), target, recursive=os.path.isdir(source))
