"""What the three DataModules for language modelling share."""

from typing import Any

from .base import TextDataModule
from .basics.errors import DataError, check_count
from .basics.options import with_flat_options
from .corpus.part import Part
from .formats.registry import Data
from .serving.base import Server
from .tokenizing.base import Tokenizer


@with_flat_options
class LMDataModule(TextDataModule):
    """Yields `LMBatch`es."""

    def __init__(self, train: Data | None = None, *, batch_size: int = 32, seq_len: int = 128, **options: Any) -> None:
        """Options for language modelling.

        Args:
            batch_size: Rows on each device, in training.
            seq_len: The length of a window.
        """
        if batch_size is None or seq_len is None:
            raise DataError("`batch_size` and `seq_len` must be whole numbers, not None.")
        check_count(batch_size=batch_size, seq_len=seq_len)
        self.batch_size, self.seq_len = batch_size, seq_len
        super().__init__(train, **options)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.tokenizers[0]

    @property
    def vocab_size(self) -> int:
        return self.tokenizer.vocab_size

    @property
    def _pad(self) -> int:
        return self.tokenizer.pad_id or 0

    def _check_enough(self, part: Part, server: Server) -> None:
        tokens, rows = part.counts[0].tokens, (self.batch_size or 0) * self.feed.placement.devices
        if not self.layout.has_records and tokens <= rows:
            raise DataError(
                f"{part.name} is too short: it has {tokens:,} tokens to train on, and a batch has {rows:,} rows. "
                "Add text, or lower `batch_size`."
            )
        super()._check_enough(part, server)
