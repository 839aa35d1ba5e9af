"""Conversations and instructions, with only the answers scored."""

from typing import Any, Literal

import numpy as np

from .basics.errors import DataError, check_choice
from .basics.options import with_flat_options
from .corpus.exported_member import ExportedMember
from .corpus.layouts import Chats
from .corpus.part import Part
from .formats.registry import Data, Location
from .language import LMDataModule
from .plans.mixed_rows import MixedPackedPlan
from .plans.packed import PackedRowPlan, Pieces
from .plans.pairs import Lengths, SortedPlan, by_length
from .serving.base import Request, Server
from .serving.mixing import RowMixer
from .serving.packed import PackedServer
from .serving.padded import PaddedServer
from .tokenizing.chats.template import template_text


@with_flat_options
class ChatDataModule(LMDataModule):
    """Renders conversations with a chat template, scores their answers, and packs them whole into rows."""

    plan_name = "chats"
    layout = Chats()

    def __init__(
        self,
        train: Data | None = None,
        *,
        template: Location | None = None,
        loss_on: Literal["assistant", "last", "all"] = "assistant",
        pack: bool = True,
        batch_size: int = 8,
        seq_len: int = 1024,
        **options: Any,
    ) -> None:
        """Serve conversations.

        Args:
            template: Jinja text, a file with it, or "plain". By default the tokenizer's own, or else the plain one.
            loss_on: What is scored: every answer of the assistant, only the last, or all the text.
            pack: Fit several conversations into each row. Otherwise a batch has one in each row, all of like length.
            batch_size: Rows on each device, in training.
            seq_len: The length of a row. Longer conversations are left out of training.
        """
        check_choice("loss_on", loss_on, ("assistant", "last", "all"))
        self.layout, self.pack = Chats(None if template is None else template_text(template), loss_on), pack
        super().__init__(train, batch_size=batch_size, seq_len=seq_len, **options)
        is_prepared = any(isinstance(member, ExportedMember) for member in self._splits.members)
        if self.has_split("train") and options["tokenizer"] is options["vocab"] is None and not is_prepared:
            raise DataError('Chats need the tokenizer of the model to train. Pass it, as in tokenizer="hf:NAME".')

    def plan_options(self) -> dict[str, Any]:
        return {"seq_len": self.seq_len, "pack": self.pack}

    def row_mixer(self) -> RowMixer | None:
        return RowMixer(MixedPackedPlan, PackedServer, self.seq_len, self._pad) if self.pack else None

    def make_server(self, part: Part, request: Request) -> Server:
        corpus, (starts, lengths), indexed = part.corpora[0], part.bounds[0], request.predicting
        inputs = lengths - 1  # a conversation's last token is only a target
        empty, long = inputs < 1, (inputs > self.seq_len) & request.training
        if indexed and empty.any():
            raise DataError(
                f"Conversation {part.records[empty][0] + 1:,} of {part.name} has no answer to score. Take it out."
            )
        skipped = {"chats with no answer to score": int(empty.sum()), "chats longer than seq_len": int(long.sum())}
        kept = ~empty & ~long
        pieces = Pieces.of_records(part.records[kept], starts[kept], inputs[kept], separator=False)
        if self.pack:
            plan = PackedRowPlan(pieces, self.seq_len, request.batching, tightly=True)
            return PackedServer(plan, corpus, self._pad, skipped, indexed=indexed)
        pieces = pieces.cut_to(self.seq_len)
        sizes = Lengths(np.zeros_like(pieces.sizes), pieces.sizes)
        groups = SortedPlan(sizes, by_length(sizes), None, request.batching)
        return PaddedServer(groups, pieces, corpus, self._pad, skipped, indexed=indexed)
