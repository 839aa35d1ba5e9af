"""Subwords as a tokenizer.json defines them."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...basics.arrays import Array, narrowest
from ..base import Tokenizer
from ..scanning import Cut, Frame, Scanner
from .engine import DISTRUSTED, Definition, Engine, agrees, odd_texts
from .giga import GigaEngine
from .pieces import PieceEngine
from .scanner import SubwordScanner

HIDING = "\U0010ffff"  # reserved for a program's own use, so no text spells a token that begins with it


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SubwordTokenizer(Tokenizer):
    kind = "subword"
    has_documents = True

    definition: str
    """The text of a tokenizer.json."""
    trained_here: bool = False
    split_special_tokens: bool = False
    hidden_ids: list[int] = field(default_factory=list)
    """Special tokens that the model itself, as T5's, would find in a text where they are to stay text."""
    template: list[list[int]] = field(default_factory=list)
    """The ids that the tokenizer puts before and after a text, if it puts any."""

    @classmethod
    def around(cls, backend: Any, **fields: Any) -> Self:
        """From a `tokenizers.Tokenizer`, which it keeps as its own."""
        tokenizer = cls(definition=backend.to_str(), **fields)
        vars(tokenizer)["backend"] = backend
        return tokenizer

    @cached_property
    def backend(self) -> Any:
        import tokenizers

        return tokenizers.Tokenizer.from_str(self.definition)

    @cached_property
    def _encoding(self) -> tuple[Any, str]:
        """The backend that encodes, and its tokenizer.json."""
        if not self.split_special_tokens:
            return self.backend, self.definition
        text = with_tokens_hidden(self.definition, set(self.hidden_ids)) if self.hidden_ids else self.definition
        backend = type(self.backend).from_str(text)
        backend.encode_special_tokens = True
        return backend, text

    @cached_property
    def _size(self) -> int:
        own = self.backend.get_vocab_size(with_added_tokens=False)
        if None in map(self.backend.id_to_token, range(own)):  # its ids have gaps
            return int(max(self.backend.get_vocab().values())) + 1
        return int(max([own - 1, *self.backend.get_added_tokens_decoder()])) + 1

    @property
    def vocab_size(self) -> int:
        return self._size

    @property
    def source_frame(self) -> Frame:
        return Frame(*map(tuple, self.template)) if self.template else super().source_frame

    @property
    def target_frame(self) -> Frame:
        if "decoder_start" not in self.special_ids:
            return super().target_frame
        return Frame((self.special_ids["decoder_start"], *self.source_frame.before), (self.special_ids["eos"],))

    @property
    def ids_read_as_special(self) -> list[int]:
        added = self.backend.get_added_tokens_decoder().items()
        special = {token for token, each in added if each.special} | set(self.special_ids.values())
        return [] if self.split_special_tokens else sorted(special - ({self.unk_id} - {self.eos_id}))

    @property
    def fitted_kind(self) -> str | None:
        return "bpe" if self.trained_here else None

    def with_special_tokens_as_text(self) -> Self:
        if self.split_special_tokens:
            return self
        added = self.backend.get_added_tokens_decoder().items()
        hidden = [
            token for token, each in added if each.special and self.backend.model.token_to_id(each.content) is not None
        ]
        return replace(self, split_special_tokens=True, hidden_ids=sorted(hidden))

    @property
    def is_extensible(self) -> bool:
        return not any(each.special for each in self.backend.get_added_tokens_decoder().values())

    def encode(self, text: str) -> list[int]:
        return self._encode_texts([self.clean(text)])[0]

    def spell(self, token: int) -> str:
        return str(self.backend.id_to_token(token) or "")

    def scanner(self, *, running: bool) -> Scanner:
        is_trusted = self.encoding_key not in DISTRUSTED
        return SubwordScanner(self, self._defining_engine(), self._fast_engine if is_trusted else None)

    def last_cut(self, data: bytes) -> Cut | None:
        return SubwordScanner(self, self._defining_engine(), None).last_cut(data)

    def to_transformers(self) -> Any:
        """The same tokenizer as one of transformers, with any chat template."""
        from transformers import PreTrainedTokenizerFast

        chat = self.chat or {"texts": {}, "tokens": self.special_token_spellings}
        texts = chat["texts"] if len(chat["texts"]) > 1 else chat["texts"].get("default")
        return PreTrainedTokenizerFast(tokenizer_object=replace(self).backend, chat_template=texts, **chat["tokens"])

    def _defining_engine(self) -> Definition:
        return Definition(self._encode_texts, narrowest(self.vocab_size))

    @cached_property
    def _fast_engine(self) -> Engine | None:
        """All shards share it, as it gets faster with each word that it has seen."""
        (backend, text), definition = self._encoding, self._defining_engine()
        probes = odd_texts(each.content for each in self.backend.get_added_tokens_decoder().values())
        for cls in GigaEngine, PieceEngine:
            engine = cls.for_pipeline(backend, text, self.vocab_size, definition)
            if engine and agrees(engine, definition, probes):
                return engine
        return None

    def _encode_texts(self, texts: list[str]) -> list[list[int]]:
        return [each.ids for each in self._encoding[0].encode_batch_fast(texts, add_special_tokens=False)]

    @cached_property
    def byte_lengths(self) -> Array:
        if type(self.backend.decoder).__name__ == "ByteLevel":
            lengths = np.array([len(self.spell(token)) for token in range(self.vocab_size)])
        else:  # what a token adds after another, which includes any space before it
            tokens = range(self.vocab_size)
            once = self.backend.decode_batch([[token] for token in tokens], skip_special_tokens=False)
            twice = self.backend.decode_batch([[token, token] for token in tokens], skip_special_tokens=False)
            added = (two[len(one) :].replace("\ufffd", "?") for one, two in zip(once, twice, strict=True))
            lengths = np.array([len(text.encode()) for text in added])
        lengths[list(self.special_ids.values())] = 1
        return lengths

    def _meaning(self) -> object:
        return [self.spellings(), self.eos_id, self.source_frame, self.target_frame]

    def _encoding_state(self) -> dict[str, Any]:
        return super()._encoding_state() | {"special_ids": [self.unk_id, self.eos_id, self.ids_read_as_special]}

    def _decode(self, ids: list[int]) -> str:
        eos = self.eos_id
        return str(self.backend.decode([token for token in ids if token != eos], skip_special_tokens=False))

    def _extended(self, spelling: str) -> Self:
        backend = replace(self).backend
        while backend.token_to_id(spelling) is not None:  # an ordinary word already
            spelling = f"<{spelling}>"
        backend.add_special_tokens([spelling])
        # The tokenizer never had it, so a text that spells it must keep its ids.
        return replace(self, definition=backend.to_str(), split_special_tokens=True)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled backend forgets `encode_special_tokens`.
        return {name: value for name, value in vars(self).items() if name != "backend" and not name.startswith("_")}


def with_tokens_hidden(definition: str, ids: set[int]) -> str:
    content = json.loads(definition)
    model, spellings = content["model"], set()
    for token in content["added_tokens"]:
        if token["id"] in ids:
            spellings.add(token["content"])
            token["content"] = HIDING + token["content"]

    def hidden(spelling: str) -> str:
        return HIDING + spelling if spelling in spellings else spelling

    if isinstance(model["vocab"], dict):
        model["vocab"] = {hidden(spelling): token for spelling, token in model["vocab"].items()}
    else:
        model["vocab"] = [[hidden(spelling), score] for spelling, score in model["vocab"]]
    if model.get("unk_token"):
        model["unk_token"] = hidden(model["unk_token"])
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if not spellings & {*pair, "".join(pair)}]
    return json.dumps(content)
