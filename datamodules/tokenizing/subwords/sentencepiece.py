"""Subwords as a SentencePiece model defines them, through that library itself."""

import base64
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...basics.arrays import Array, narrowest
from ...basics.threads import thread_count
from ..base import Tokenizer
from ..scanning import Scanner
from .engine import Definition
from .scanner import SubwordScanner


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SentencePieceTokenizer(Tokenizer):
    """Its special tokens never come from text."""

    kind = "sentencepiece"
    has_documents = True

    model: str
    """The model's file, in base 64."""
    added: list[str] = field(default_factory=list)
    """Special tokens after the model's own ids, for a model that has none."""

    @classmethod
    def of(cls, content: bytes) -> Self:
        bare = cls(model=base64.b64encode(content).decode())
        found = {name: getattr(bare._processor, f"{name}_id")() for name in ("pad", "unk", "bos", "eos")}
        return replace(bare, special_ids={name: token for name, token in found.items() if token >= 0})

    @cached_property
    def _processor(self) -> Any:
        import sentencepiece

        return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(self.model))

    @property
    def vocab_size(self) -> int:
        return int(self._processor.get_piece_size()) + len(self.added)

    @property
    def is_extensible(self) -> bool:
        return self.special_ids.keys() <= {"unk"}

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(self.clean(text)))

    def spell(self, token: int) -> str:
        own = self._processor.get_piece_size()
        return str(self._processor.id_to_piece(token) if token < own else self.added[token - own])

    def scanner(self, *, running: bool) -> Scanner:
        def encode_texts(texts: list[str]) -> list[list[int]]:
            return list(self._processor.encode(texts, num_threads=thread_count()))

        return SubwordScanner(self, Definition(encode_texts, narrowest(self.vocab_size)), None)

    @cached_property
    def byte_lengths(self) -> Array:
        own = range(self._processor.get_piece_size())
        lengths = [
            1 if self._processor.is_byte(token) else len(self.spell(token).replace("▁", " ").encode()) for token in own
        ]
        whole = np.array(lengths + [1] * len(self.added))
        whole[list(self.special_ids.values())] = 1
        return whole

    def _decode(self, ids: list[int]) -> str:
        return str(self._processor.decode([token for token in ids if token < self._processor.get_piece_size()]))

    def _extended(self, spelling: str) -> Self:
        return replace(self, added=[*self.added, spelling])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_processor"}
