"""Keeps a run's config."""

from typing import Any

import yaml
from jsonargparse import Namespace
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, SaveConfigCallback

from .arguments import CONFIG_KEY, SELECTING, redacted


class SaveConfig(SaveConfigCallback):
    """Keeps the config, without credentials, beside the logs and inside each checkpoint."""

    def __init__(self, parser: LightningArgumentParser, config: Namespace, **options: Any) -> None:
        super().__init__(parser, redacted(config), **options)
        dumped = yaml.safe_load(parser.dump(self.config))
        self._stored = {section: dumped.get(section) for section in ("data", "trainer", *SELECTING)}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Without a logger, the file would land on the user's own config.yaml.
        if stage == "fit" and trainer.logger is not None:
            super().setup(trainer, pl_module, stage)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[CONFIG_KEY] = self._stored
