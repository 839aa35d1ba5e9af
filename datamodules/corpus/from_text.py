"""Text: scanned into codes, which one look-up turns into ids once the vocabulary is known."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import tee
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..basics.arrays import Array, narrowest
from ..basics.errors import DataError
from ..basics.runs import framed
from ..basics.threads import grouped, map_ahead
from ..formats.aligned import pairs_in
from ..formats.blocks import TextBlock
from ..formats.tables import Columns
from ..tokenizing.base import Tokenizer, translate
from ..tokenizing.fitting import Fitting
from ..tokenizing.scanning import Frame, Scanner
from .division import Division, divide_running, keys_of_texts
from .draft import Block, Draft, Side
from .encoder import Encoder
from .recipe import Recipe

# Generous, so that a chunk that is split off in bytes fills several windows. It decides which text is held out.
_BYTES_PER_SUBWORD = 32


class _Texts(NamedTuple):
    """A block for each side, on its way to the scanners."""

    sides: Columns
    ends: Array | None = None
    """In running text, which of the texts end a document."""
    keys: Array | None = None
    references: TextBlock | None = None


class TextEncoder(Encoder):
    reads = "text"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._choices, running = recipe.choices[: recipe.sides], not recipe.layout.has_records
        self._scanning = [each.unfitted() if isinstance(each, Fitting) else each for each in self._choices]
        self._scanners = [
            each.scanner() if isinstance(each, Fitting) else each.scanner(running=running) for each in self._choices
        ]
        self.scans_again = any(isinstance(each, Fitting) and each.scans_again for each in self._choices)
        self._document_ends = [np.zeros(0, np.int64)]

    def blocks(self) -> Iterator[Block]:
        recipe, frames = self.recipe, list(map(self._frame_of_codes, range(self.recipe.sides)))
        waiting: deque[_Texts] = deque()
        passed = 0

        def noted(texts: _Texts) -> Columns:
            waiting.append(texts._replace(sides=[]))
            return texts.sides

        sizes = [source.text_size for source in recipe.every_source]
        with tqdm(
            desc="Reading",
            total=None if None in sizes else sum(sizes),
            unit="B",
            unit_scale=True,
            delay=0.5,
            leave=False,
        ) as bar:
            texts = self._records(bar) if recipe.layout.has_records else self._running_text(bar)
            for scanned in self._scanned(map(noted, texts)):
                _, ends, keys, references = waiting.popleft()
                runs = [
                    framed(each, *frame, ends) if frame.size else each
                    for each, frame in zip(scanned, frames, strict=True)
                ]
                lengths = [np.diff(offsets) for _, offsets in runs] if recipe.layout.has_records else None
                if ends is not None and frames[0].size:
                    self._document_ends.append(passed + runs[0][1][1:][ends] - 1)
                    passed += len(runs[0][0])
                yield Block([codes for codes, _ in runs], lengths, keys, references)

    def fit(self, draft: Draft, divisions: list[Division]) -> list[Tokenizer]:
        codes: list[Any] = [
            partial(division.training_tokens, side) for division, side in zip(divisions, draft.sides, strict=True)
        ]
        tokenizers: list[Tokenizer] = []
        for number, choice in enumerate(self._choices):
            if isinstance(choice, Tokenizer) or (self.recipe.shared_vocab and tokenizers):
                tokenizers.append(choice if isinstance(choice, Tokenizer) else tokenizers[0])
            else:
                sides = codes if self.recipe.shared_vocab else codes[number : number + 1]
                tokenizers.append(choice.fit(self._scanner_of(number), sides, self.recipe.name))
        return tokenizers

    def ids(self, number: int, side: Side, tokenizer: Tokenizer) -> Iterator[Array]:
        scanner = self._scanner_of(number)
        if not scanner.markers:
            return iter(side)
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

    def frame_size(self, number: int, tokenizer: Tokenizer) -> int:
        return self.recipe.layout.frame(number, tokenizer).size if self.recipe.layout.has_records else 0

    def _shares_of_frames(self, division: Division) -> Array:
        if self.recipe.layout.has_records:
            return division.shares
        return division.shares[np.searchsorted(division.offsets, np.concatenate(self._document_ends), "right") - 1]

    def _scanner_of(self, number: int) -> Scanner:
        return self._scanners[0 if self.recipe.shared_vocab else number]

    def _frame_of_codes(self, number: int) -> Frame:
        scanner, layout = self._scanners[number], self.recipe.layout
        if not scanner.markers:
            return layout.frame(number, self._scanning[number])
        bos, eos = scanner.markers
        return Frame((bos,), (eos,)) if layout.has_records else Frame((), (eos,) if self.scans_again else ())

    def _scanned(self, blocks: Iterator[Columns]) -> Iterator[Any]:
        """Each block's codes for every side."""
        name, count = self.recipe.name, self.recipe.sides
        if self.recipe.shared_vocab:  # one scanner takes the sides in turn
            scanned = self._scanners[0].scan((block for columns in blocks for block in columns), name)
            return zip(*[scanned] * count, strict=True)
        if count == 1:
            return zip(self._scanners[0].scan((columns[0] for columns in blocks), name), strict=True)
        sides = [map(itemgetter(number), copy) for number, copy in enumerate(tee(blocks, count))]
        return zip(
            *(scanner.scan(side, name) for scanner, side in zip(self._scanners, sides, strict=True)), strict=True
        )

    def _running_text(self, bar: Any) -> Iterator[_Texts]:
        sources, scanner, tokenizer = self.recipe.every_source, self._scanners[0], self._scanning[0]

        def stretches_of(source: Any) -> Iterator[Any]:
            end_last_line = source is not sources[-1] or tokenizer.ends_lines
            stretches = source.running_text(
                documents=tokenizer.has_documents or self.scans_again, end_last_line=end_last_line
            )
            return scanner.recut(stretches, source.name)

        stretches = (stretch for source in sources for stretch in stretches_of(source))
        for group in grouped(stretches, lambda stretch: _size_of([stretch.block]), scanner.block_bytes):
            block = TextBlock.joined([stretch.block for stretch in group])
            bar.update(len(block.data))
            yield _Texts([block], np.repeat([not each.is_open for each in group], [len(each.block) for each in group]))

    def _records(self, bar: Any) -> Iterator[_Texts]:
        recipe = self.recipe

        def prepared(group: list[Columns]) -> _Texts:
            sides = [TextBlock.joined(blocks) for blocks in zip(*group, strict=True)]
            bar.update(sum(len(block.data) + len(block) for block in sides))
            keys = None if recipe.split.is_trivial else keys_of_texts(sides[0])
            references = sides[1] if recipe.keep_references and not self.scans_again else None
            return _Texts(list(map(_with_blanks_emptied, sides)), None, keys, references)

        return map_ahead(prepared, grouped(self._columns(), _size_of, self._scanners[0].block_bytes))

    def _columns(self) -> Iterable[Columns]:
        if self.recipe.sides == 2:
            return pairs_in(self.recipe.sources)
        aligned = self.recipe.layout.has_pairs
        return ([block] for source in self.recipe.every_source for block in source.blocks(aligned=aligned))

    def _divide_running(self, side: Side) -> Division:
        """A BPE trained here has seen a split made in bytes, so the same bytes are divided the same way again."""
        split, tokenizer, name = self.recipe.split, self._scanning[0], self.recipe.name
        trained_here = tokenizer.has_documents and tokenizer.fitted_kind
        if split.chunk and (trained_here or self.scans_again):
            split = replace(split, chunk=split.chunk * _BYTES_PER_SUBWORD)
        if not trained_here or split.is_trivial or tokenizer.byte_lengths is None:
            return divide_running(side.size, split, name)
        byte_lengths = tokenizer.byte_lengths
        in_bytes = divide_running(sum(int(byte_lengths[codes].sum()) for codes in side), split, name)
        offsets, passed = np.zeros_like(in_bytes.offsets), 0
        for codes in side:
            ends = passed + np.cumsum(byte_lengths[codes])
            offsets += np.searchsorted(ends, in_bytes.offsets, "right")
            passed = int(ends[-1])
        return Division(offsets, in_bytes.shares)


def _size_of(columns: Columns) -> int:
    return max(len(block.data) + 8 * len(block) for block in columns)


def _with_blanks_emptied(block: TextBlock) -> TextBlock:
    numbers = np.flatnonzero(block.blank() & (block.sizes > 0))
    return block.with_texts(numbers, [""] * len(numbers))
