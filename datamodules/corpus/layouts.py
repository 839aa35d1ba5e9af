"""The shapes of a corpus."""

from dataclasses import dataclass
from typing import ClassVar

from ..formats.aligned import SIDES
from ..tokenizing.base import Tokenizer
from ..tokenizing.chats.chatting import with_template
from ..tokenizing.scanning import Frame


class Layout:
    name: ClassVar[str]
    has_records: ClassVar[bool] = True
    """Whether it holds records that each lie between BOS and EOS, rather than one long text."""
    sides: ClassVar[tuple[str, ...]] = ("text",)
    has_chats: ClassVar[bool] = False
    template: str | None = None
    """The text of a chat template to use in place of the tokenizer's own."""

    @property
    def has_pairs(self) -> bool:
        return len(self.sides) == 2

    @property
    def column_count(self) -> int:
        """How many the option `columns` names."""
        return len(self.sides)

    def completed(self, tokenizer: Tokenizer) -> Tokenizer:
        """With all that this layout keeps in a tokenizer."""
        return tokenizer

    def frame(self, side: int, tokenizer: Tokenizer) -> Frame:
        """The special tokens around each record, or after each document of running text."""
        return tokenizer.record_frame


class RunningText(Layout):
    name = "running text"
    has_records = False

    def frame(self, side: int, tokenizer: Tokenizer) -> Frame:
        return Frame((), (tokenizer.special_ids["eos"],)) if tokenizer.has_documents else Frame()


class Records(Layout):
    name = "records"


@dataclass(frozen=True)
class Chats(Layout):
    name = "chats"
    has_chats = True
    column_count = 2

    template: str | None = None
    loss_on: str = "assistant"

    def completed(self, tokenizer: Tokenizer) -> Tokenizer:
        return with_template(tokenizer, self.template)

    def frame(self, side: int, tokenizer: Tokenizer) -> Frame:
        """The template writes every special token."""
        return Frame()


class Pairs(Layout):
    name = "pairs"
    sides = SIDES

    def frame(self, side: int, tokenizer: Tokenizer) -> Frame:
        """A source begins with one more BOS, as HDF5 files' do, which batches usually leave out."""
        if side:
            return tokenizer.target_frame
        return Frame((tokenizer.special_ids["bos"], *tokenizer.source_frame.before), tokenizer.source_frame.after)
