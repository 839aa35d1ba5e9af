"""What a run leaves behind: its config, and its latest checkpoint."""

from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.cli import LightningArgumentParser, SaveConfigCallback

from .arguments import CONFIG_KEY, redacted

_STEPS_BETWEEN_SAVES = 2000


class SaveConfig(SaveConfigCallback):
    """Keeps the config, without credentials, beside the logs and inside each checkpoint."""

    def __init__(self, parser: LightningArgumentParser, config: Namespace, **options: Any) -> None:
        super().__init__(parser, redacted(config), **options)
        dumped = yaml.safe_load(parser.dump(self.config))
        self._stored = {section: dumped.get(section) for section in ("data", "trainer")}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Without a logger, the file would land on the user's own config.yaml.
        if stage == "fit" and trainer.logger is not None:
            super().setup(trainer, pl_module, stage)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[CONFIG_KEY] = self._stored


class LastCheckpoint(Checkpoint):
    """Keeps `last.ckpt` beside the best one, saved only at moments from which a run resumes exactly.

    `ModelCheckpoint(save_last=True)` refreshes it only when the score improves.
    """

    def __init__(self) -> None:
        self._saved_step = -1

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step, position = trainer.global_step, getattr(getattr(trainer, "datamodule", None), "position", None)
        stopping = trainer.is_last_batch or trainer.should_stop or step == trainer.max_steps
        due = stopping or (step > 0 and step % _STEPS_BETWEEN_SAVES == 0 and step != self._saved_step)
        if due and not getattr(position, "validation_due", False):
            self._save(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        self._saved_step = trainer.global_step
        path = f"{getattr(trainer.checkpoint_callback, 'dirpath', '')}/last.ckpt"
        trainer.save_checkpoint(f"{path}.partial", weights_only=False)
        if trainer.is_global_zero:  # a kill while writing leaves the one before
            get_filesystem(path).mv(f"{path}.partial", path)
