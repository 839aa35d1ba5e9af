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
    """Keeps `last.ckpt` beside the best one. `ModelCheckpoint(save_last=True)` waits for a better score."""

    def __init__(self) -> None:
        self._saved_step = -1
        self._is_current = False

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step, self._is_current = trainer.global_step, False
        if step > 0 and step % _STEPS_BETWEEN_SAVES == 0 and step != self._saved_step:
            self._save(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._is_current:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        """Under another name first, so that a kill while writing leaves the one before."""
        self._saved_step, self._is_current = trainer.global_step, True
        path = f"{getattr(trainer.checkpoint_callback, 'dirpath', '')}/last.ckpt"
        trainer.save_checkpoint(f"{path}.partial", weights_only=False)
        # AsyncCheckpointIO has only queued the writing, for its one thread.
        queue = getattr(trainer.strategy.checkpoint_io, "_executor", None)
        if trainer.is_global_zero and queue:
            queue.submit(_put_in_place, path)
        elif trainer.is_global_zero:
            _put_in_place(path)
        trainer.strategy.barrier()  # else another rank could begin the next shards before these have moved


def _put_in_place(path: str) -> None:
    files = get_filesystem(path)
    if files.isdir(path):  # a sharded strategy's, which can't be replaced in one move
        files.mv(path, f"{path}.old", recursive=True)
    files.mv(f"{path}.partial", path, recursive=files.isdir(f"{path}.partial"))
    if files.exists(f"{path}.old"):
        files.rm(f"{path}.old", recursive=True)
