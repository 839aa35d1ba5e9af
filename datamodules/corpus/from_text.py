"""Text: scanned into codes, which one look-up turns into ids once the vocabulary is known."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from ..basics.arrays import Array, narrowest
from ..basics.errors import DataError
from ..basics.threads import grouped, map_ahead
from ..formats.aligned import pairs_in
from ..formats.markers import framed
from ..formats.tables import Columns
from ..tokenizing.base import Tokenizer, translate
from ..tokenizing.pieces import GROUP_BYTES
from ..tokenizing.subwords import SubwordTokenizer
from .division import Division, divide_running, keys_of_texts
from .draft import Block, Draft, Side
from .encoder import Encoder
from .recipe import Recipe

# Generous, so that a chunk that is split off in bytes fills several windows. It decides which text is held out.
_BYTES_PER_SUBWORD = 32


class TextEncoder(Encoder):
    reads = "text"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        fitting = recipe.fitting
        tokenizers = [fitting.unfitted()] * recipe.sides if fitting else recipe.tokenizers[: recipe.sides]
        self._tokenizer: Tokenizer = tokenizers[0]
        self._scanners = [tokenizer.scanner(running=not recipe.layout.has_records) for tokenizer in tokenizers]
        if fitting and recipe.shared_vocab:
            self._scanners = self._scanners[:1] * recipe.sides
        self.scans_again = bool(fitting and fitting.scans_again)

    def blocks(self) -> Iterator[Block]:
        sizes = [source.text_size for source in self.recipe.every_source]
        total = None if None in sizes else sum(sizes)
        with tqdm(desc="Reading", total=total, unit="B", unit_scale=True, delay=0.5, leave=False) as bar:
            yield from self._record_blocks(bar) if self.recipe.layout.has_records else self._running_blocks(bar)

    def fit(self, draft: Draft, divisions: list[Division]) -> list[Tokenizer]:
        recipe, numbers = self.recipe, range(self.recipe.sides)
        assert recipe.fitting is not None
        tokenizers = []
        for group in [list(numbers)] if recipe.shared_vocab else [[number] for number in numbers]:
            codes = (block for n in group for block in divisions[n].training_tokens(draft.sides[n]))
            tokenizers += [recipe.fitting.fit(self._scanners[group[0]], codes, recipe.name)] * len(group)
        return tokenizers

    def ids(self, number: int, side: Side, tokenizer: Tokenizer) -> Iterator[Array]:
        scanner = self._scanners[number]
        table = tokenizer.table(scanner)
        missing, narrow = table < 0, table.astype(narrowest(tokenizer.vocab_size))
        may_miss = np.delete(missing, scanner.markers).any() or (tokenizer.ends_lines and tokenizer.eos_id is None)

        def look_up(codes: Array) -> Array:
            if may_miss and missing[codes].any():
                raise DataError(
                    f"{self.recipe.name} has symbols that the vocabulary lacks, and the vocabulary has no unknown "
                    "token for them. Remove them, or leave `vocab` out to fit a new one."
                )
            return translate(codes, narrow)

        return map_ahead(look_up, side)

    def _running_blocks(self, bar: Any) -> Iterator[Block]:
        sources, documents = self.recipe.every_source, self._tokenizer.has_documents or self.scans_again
        for source in sources:
            end_last_line = source is not sources[-1] or self._tokenizer.ends_lines
            texts = _shown(source.running_text(documents=documents, end_last_line=end_last_line), bar)
            yield from (Block([codes]) for codes in self._scanners[0].scan(texts, source.name))

    def _record_blocks(self, bar: Any) -> Iterator[Block]:
        recipe = self.recipe
        # Enough at once to keep two of a scanner's threads busy.
        for group in grouped(self._columns(), _size_of, 2 * GROUP_BYTES):
            codes, lengths, keys, references = [], [], None, None
            for side, scanner in enumerate(self._scanners):
                texts = _shown((framed(columns[side]) for columns in group), bar)
                codes.append(np.concatenate(list(scanner.scan(texts, recipe.name))))
                lengths.append(np.diff(np.flatnonzero(codes[-1] == scanner.markers[1]), prepend=-1))
            if not recipe.split.is_trivial:
                keys = np.concatenate([keys_of_texts(columns[0]) for columns in group])
            if recipe.keep_references and not self.scans_again:
                references = [text for columns in group for text in columns[1]]
            yield Block(codes, lengths, keys, references)

    def _columns(self) -> Iterator[Columns]:
        if self.recipe.sides == 2:
            return pairs_in(self.recipe.sources)
        aligned = self.recipe.layout.has_pairs
        return ([records] for source in self.recipe.every_source for records in source.records(aligned=aligned))

    def _divide_running(self, side: Side) -> Division:
        """A BPE trained here has seen a split made in bytes, so the same bytes are divided the same way again."""
        split, tokenizer, name = self.recipe.split, self._tokenizer, self.recipe.name
        trained_here = isinstance(tokenizer, SubwordTokenizer) and tokenizer.trained_here
        if split.chunk and (trained_here or self.scans_again):
            split = replace(split, chunk=split.chunk * _BYTES_PER_SUBWORD)
        if not trained_here or split.is_trivial or tokenizer.byte_lengths is None:
            return divide_running(side.size, split, name)
        byte_lengths = np.append(tokenizer.byte_lengths, [1, 1])
        in_bytes = divide_running(sum(int(byte_lengths[codes].sum()) for codes in side), split, name)
        offsets, passed = np.zeros_like(in_bytes.offsets), 0
        for codes in side:
            ends = passed + np.cumsum(byte_lengths[codes])
            offsets += np.searchsorted(ends, in_bytes.offsets, "right")
            passed = int(ends[-1])
        return Division(offsets, in_bytes.shares)


def _size_of(columns: Columns) -> int:
    return max(sum(map(len, records)) + 8 * len(records) for records in columns)


def _shown(blocks: Iterable[str], bar: Any) -> Iterator[str]:
    for block in blocks:
        sample = block[:1024]  # estimates the bytes in a character
        bar.update(len(block) * len(sample.encode(errors="ignore")) // max(len(sample), 1))
        yield block
