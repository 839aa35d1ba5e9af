"""Subwords through the `tokenizers` package: BPE trained here, a `tokenizer.json`, or one from the Hub."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import numpy as np

from ..basics.arrays import Array
from ..basics.errors import DataError
from ..formats.markers import END, START, START_BYTE, marked_text
from .base import SPELLINGS, Scanner, Tokenizer
from .cutting import recut
from .pieces import PieceScanner

DEFAULT_BPE_SIZE = 8000
_USUAL_SPELLINGS = {
    "pad": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "unk": ("<unk>", "[UNK]"),
    "bos": ("<s>", "<bos>", "[BOS]", "[CLS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "<eos>", "[EOS]", "[SEP]", "<|end_of_text|>", "<|endoftext|>"),
}
_AT_MARKERS = re.compile(f"([{START}{END}])")
_WORD_END = re.compile(r"(?<=\S)[ \n]")
_PART_CHARS = 1 << 15
_PARTS_AT_ONCE = 16
_PIECES_AT_ONCE = 500
_CONTEXT_CHARS = 200


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SubwordTokenizer(Tokenizer):
    """`definition` is the text of a `tokenizer.json`. `trained_here` marks a BPE fitted by seqfeed."""

    kind = "subword"
    has_documents = True
    definition: str
    trained_here: bool = False

    @classmethod
    def wrapping(cls, backend: Any, **options: Any) -> Self:
        special = {added.content: token for token, added in backend.get_added_tokens_decoder().items() if added.special}
        marks = {
            name: special[spelling]
            for name, spellings in _USUAL_SPELLINGS.items()
            for spelling in reversed(spellings)
            if spelling in special
        }
        backend.no_truncation()
        backend.no_padding()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
        return cls(definition=backend.to_str(), special_ids=marks, **options).with_special_tokens("eos", "bos")

    @classmethod
    def from_hub(cls, name: str, **options: Any) -> Self:
        import tokenizers

        try:
            backend = tokenizers.Tokenizer.from_pretrained(name)
        except Exception as error:  # the Hub's client has many of its own
            raise DataError(
                f"The tokenizer hf:{name} couldn't be fetched: {error} Check the name, or pass a tokenizer.json."
            ) from error
        return cls.wrapping(backend, **options)

    @classmethod
    def trained(cls, texts: Iterable[str], min_count: int, max_vocab: int | None, **options: Any) -> Self:
        """Byte-level BPE, which encodes any text and decodes it unchanged."""
        import tokenizers

        special = [SPELLINGS["pad"], SPELLINGS["bos"], SPELLINGS["eos"]]
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        if (size := max_vocab or DEFAULT_BPE_SIZE) < (least := len(alphabet) + len(special)):
            raise DataError(
                f"BPE needs an id for every byte and special token, so `max_vocab` must be at least {least}."
            )
        backend = tokenizers.Tokenizer(tokenizers.models.BPE())
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=min_count,
            special_tokens=special,
            initial_alphabet=alphabet,
            show_progress=False,
        )
        backend.train_from_iterator(texts, trainer)
        return cls.wrapping(backend, trained_here=True, **options)

    @cached_property
    def _backend(self) -> Any:
        import tokenizers

        backend = tokenizers.Tokenizer.from_str(self.definition)
        backend.encode_special_tokens = True  # a mark spelled out in the text is text
        return backend

    @cached_property
    def _size(self) -> int:
        return int(max(self._backend.get_vocab().values())) + 1

    @property
    def vocab_size(self) -> int:
        return self._size

    def encode(self, text: str) -> list[int]:
        return list(self._backend.encode(self.clean(text), add_special_tokens=False).ids)

    def encode_marked(self, texts: list[str]) -> list[list[int]]:
        """Like `encode` for each, with a scanner's code for a text that is a mark."""
        marks = {START: [self.vocab_size], END: [self.vocab_size + 1]}
        plain = [self.clean(text) for text in texts if text not in marks]
        encoded = iter(self._backend.encode_batch_fast(plain, add_special_tokens=False))
        return [marks.get(text) or next(encoded).ids for text in texts]

    def encode_pieces(self, pieces: list[str]) -> tuple[Array, Array]:
        """Each piece's ids end to end, and how many each has. Many go in one sequence, as if they were its words."""
        words = list(map(self.clean, pieces))
        groups = [words[start : start + _PIECES_AT_ONCE] for start in range(0, len(words), _PIECES_AT_ONCE)]
        encoded = self._backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False)
        counts = [
            np.bincount(np.array(each.word_ids, int), minlength=len(group))
            for each, group in zip(encoded, groups, strict=True)
        ]
        return np.fromiter(chain.from_iterable(each.ids for each in encoded), np.uint32), np.concatenate(counts)

    def spell(self, token: int) -> str:
        return str(self._backend.id_to_token(token) or "")

    def scanner(self, *, running: bool) -> Scanner:
        return _ByteLevelScanner(self) if self._splits_like_gpt2 else _WholeTextScanner(self)

    def table(self, scanner: Scanner) -> Array:
        return self._table_with_markers(np.arange(self.vocab_size + 2, dtype=np.int32), scanner)

    @cached_property
    def byte_lengths(self) -> Array:
        if type(self._backend.decoder).__name__ == "ByteLevel":
            lengths = np.array([len(self.spell(token)) for token in range(self.vocab_size)])
        else:  # what a token adds after another, which includes any space before it
            tokens = range(self.vocab_size)
            once = self._backend.decode_batch([[token] for token in tokens], skip_special_tokens=False)
            twice = self._backend.decode_batch([[token, token] for token in tokens], skip_special_tokens=False)
            added = (two[len(one) :].replace("\ufffd", "?") for one, two in zip(once, twice, strict=True))
            lengths = np.array([len(text.encode()) for text in added])
        lengths[list(self.special_ids.values())] = 1
        return lengths

    @cached_property
    def _splits_like_gpt2(self) -> bool:
        """Whether no token can reach from the end of a word into the white space after it."""
        definition = json.loads(self.definition)
        splitter = definition["pre_tokenizer"] or {}
        return (
            (splitter.get("type"), splitter.get("add_prefix_space")) == ("ByteLevel", False)
            and splitter.get("use_regex", True)
            and definition["normalizer"] is None
            and self.normalize is None
            and all(added["special"] for added in definition["added_tokens"])
        )

    def _decode(self, ids: list[int]) -> str:
        eos = self.eos_id
        return str(self._backend.decode([token for token in ids if token != eos], skip_special_tokens=False))

    def _extended(self, spelling: str) -> Self:
        backend = replace(self)._backend
        while backend.token_to_id(spelling) is not None:  # an ordinary word already
            spelling = f"<{spelling}>"
        backend.add_special_tokens([spelling])
        return replace(self, definition=backend.to_str())

    def __getstate__(self) -> dict[str, Any]:
        # A pickled backend forgets `encode_special_tokens`.
        return {name: value for name, value in vars(self).items() if name != "_backend"}


class _ByteLevelScanner(PieceScanner):
    """A piece is a word with the white space before it."""

    def __init__(self, tokenizer: SubwordTokenizer) -> None:
        self._tokenizer = tokenizer
        self.markers = (tokenizer.vocab_size, tokenizer.vocab_size + 1)

    def _last_cut(self, block: str) -> int:
        return next(_word_ends(block), 0)

    def _cuts(self, data: Array) -> Array:
        spaces = np.flatnonzero((data[3:] == 32) | (data[3:] == 10)) + 3
        # Every white space character beyond ASCII starts with one of these bytes.
        after_space = (data[spaces - 1] <= 32) | (data[spaces - 2] == 0xC2) | (data[spaces - 3] - np.uint8(0xE1) < 3)
        marks = np.flatnonzero(data >= START_BYTE)
        return np.sort(np.concatenate([spaces[~after_space], marks, marks + 1]), kind="stable")

    def _encode(self, pieces: list[bytes], name: str) -> tuple[Array, Array]:
        texts = list(map(marked_text, pieces))
        marks = sorted(
            (texts.index(mark), code) for mark, code in zip((START, END), self.markers, strict=True) if mark in texts
        )
        for place, _ in marks:
            texts[place] = ""
        codes, counts = self._tokenizer.encode_pieces(texts)
        for place, code in marks:
            codes, counts[place] = np.insert(codes, counts[:place].sum(), code), 1
        return codes, counts.cumsum()


class _WholeTextScanner:
    """For any other tokenizer. A long document is cut only where its ids are seen to stay the same."""

    def __init__(self, tokenizer: SubwordTokenizer) -> None:
        self._tokenizer = tokenizer
        self.markers = (tokenizer.vocab_size, tokenizer.vocab_size + 1)

    def scan(self, blocks: Iterable[str], name: str) -> Iterator[Array]:
        small = (block[start : start + _PART_CHARS] for block in blocks for start in range(0, len(block), _PART_CHARS))
        parts = recut(small, self._last_cut, name)
        while some := list(islice(parts, _PARTS_AT_ONCE)):
            texts = [text for part in some for text in _AT_MARKERS.split(part) if text]
            yield np.fromiter(chain.from_iterable(self._tokenizer.encode_marked(texts)), np.uint32)

    def _last_cut(self, block: str) -> int:
        if cut := max(block.rfind(START), block.rfind(END)) + 1:
            return cut
        encode = self._tokenizer.encode
        for word_end in islice(_word_ends(block[:-_CONTEXT_CHARS]), 8):
            for cut in word_end, word_end + 1:
                left, right = block[max(cut - _CONTEXT_CHARS, 0) : cut], block[cut : cut + _CONTEXT_CHARS]
                if encode(left) + encode(right) == encode(left + right):
                    return cut
        return 0


def _word_ends(block: str) -> Iterator[int]:
    """Where white space follows a word, from the last place to the first."""
    for stop in range(len(block), 0, -1024):
        yield from reversed([found.start() for found in _WORD_END.finditer(block, max(stop - 1024, 0), stop)])
