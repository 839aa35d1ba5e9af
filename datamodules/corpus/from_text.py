"""Builds a corpus from text: one pass to a draft, then the split and the vocabulary, then one look-up for the ids."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from tqdm import tqdm

from ..arrays import Array, added, counts_of, narrowest, offsets_of
from ..cache import Cache, EntryWriter
from ..errors import DataError
from ..formats.records import END_BYTE, START_BYTE, TextReader, framed
from ..tokenizing.base import MARKS, Scanner, Tokenizer, translate
from ..tokenizing.blocks import after_white_space, grouped, map_ahead, recut
from ..tokenizing.pieces import GROUP_BYTES
from ..tokenizing.subwords import SubwordTokenizer
from ..tokenizing.symbols import ByteTokenizer, CharScanner, CharTokenizer, SymbolTokenizer
from ..tokenizing.words import WordTokenizer
from .division import Division, divide_records, divide_running, keys_of_texts
from .draft import Draft
from .recipe import Recipe
from .storage import write_common, write_references, write_side

_BYTES_PER_SUBWORD = 32  # generous, so that a chunk dealt in bytes fills several windows
_BPE_TEXT_CHARS = 1 << 12


@dataclass
class _Side:
    scanner: Scanner
    draft: Draft
    division: Division


def build_from_text(recipe: Recipe, cache: Cache, writer: EntryWriter) -> dict[str, Any]:
    reader = TextReader(recipe.reading, cache, recipe.plain_tables, aligned=recipe.layout == "pairs")
    tokenizers = recipe.tokenizers
    if tokenizers is None and recipe.fitting.kind == "bpe":
        tokenizers = _trained_bpe(recipe, reader, writer)
    with ExitStack() as drafts:
        scanning = tokenizers or [_unfitted(recipe)] * recipe.sides
        documents = isinstance(scanning[0], SubwordTokenizer)
        sides = _scan(recipe, reader, writer, drafts, scanning, documents=documents, references=recipe.keep_references)
        tokenizers = tokenizers or _fitted(recipe, sides)
        facts = [
            write_side(writer, number, _ids(recipe, side, tokenizers[number]), side.division, tokenizers[number])
            for number, side in enumerate(sides)
        ]
    common = write_common(writer, recipe, sides[0].division.shares, tokenizers, facts)
    return {**common, "framed": recipe.layout != "running"}


def _scan(
    recipe: Recipe,
    reader: TextReader,
    writer: EntryWriter,
    stack: ExitStack,
    tokenizers: Sequence[Tokenizer],
    *,
    documents: bool,
    references: bool = False,
) -> list[_Side]:
    running = recipe.layout == "running"
    scanners = [tokenizer.scanner(running=running) for tokenizer in tokenizers[: recipe.sides]]
    if recipe.fitting.shared and recipe.tokenizers is None:
        scanners = scanners[:1] * recipe.sides
    drafts = [stack.enter_context(Draft(writer.folder)) for _ in scanners]
    plain = all(source.compression is None and source.kind == "text" for source in recipe.every_source)
    total = sum(source.size for source in recipe.every_source) if plain else None
    with tqdm(desc="Reading", total=total, unit="B", unit_scale=True, delay=0.5, leave=False) as bar:
        if running:
            sources = recipe.every_source
            for source in sources:
                end_last_line = source is not sources[-1] or tokenizers[0].kind == "word"
                blocks = reader.running(source, documents=documents, end_last_line=end_last_line)
                for codes in scanners[0].scan(_shown(blocks, bar), source.name):
                    drafts[0].append(codes)
            divisions = [_divide_text(recipe, drafts[0], tokenizers[0], documents)]
        else:
            keys = [np.zeros(0, np.uint32)]
            # Enough at once to keep two of a scanner's threads busy.
            for group in grouped(_record_blocks(recipe, reader), _size_of, 2 * GROUP_BYTES):
                for columns in group:
                    if not recipe.split.is_trivial:
                        keys.append(keys_of_texts(columns[0]))
                    if references:
                        write_references(writer, columns[1])
                for side, (scanner, draft) in enumerate(zip(scanners, drafts, strict=True)):
                    texts = _shown((framed(columns[side]) for columns in group), bar)
                    codes = np.concatenate(list(scanner.scan(texts, recipe.name)))
                    draft.append(codes, np.diff(np.flatnonzero(codes == scanner.marks[1]), prepend=-1))
            _refuse_empty(recipe, drafts[0])
            shares = divide_records(drafts[0].lengths, np.concatenate(keys), recipe.split, recipe.name).shares
            divisions = [Division(offsets_of(draft.lengths), shares) for draft in drafts]
    return list(map(_Side, scanners, drafts, divisions))


def _record_blocks(recipe: Recipe, reader: TextReader) -> Iterator[list[list[str]]]:
    if recipe.sides == 2:
        return reader.pairs(recipe.sources)
    return ([records] for source in recipe.every_source for records in reader.records(source))


def _size_of(columns: list[list[str]]) -> int:
    return max(sum(map(len, records)) + 8 * len(records) for records in columns)


def _shown(blocks: Iterable[str], bar: Any) -> Iterator[str]:
    for block in blocks:
        sample = block[:1024]  # estimates the bytes in a character
        bar.update(len(block) * len(sample.encode(errors="ignore")) // max(len(sample), 1))
        yield block


def _refuse_empty(recipe: Recipe, draft: Draft) -> None:
    if not draft.size:
        raise DataError(f"{recipe.name} is empty. Pass a source with text in it.")


def _divide_text(recipe: Recipe, draft: Draft, tokenizer: Tokenizer, documents: bool) -> Division:
    """A BPE trained here has seen a split made in bytes, so the same bytes are divided the same way again."""
    _refuse_empty(recipe, draft)
    split = recipe.split
    trained_here = isinstance(tokenizer, SubwordTokenizer) and tokenizer.trained_here
    if split.chunk and documents and (trained_here or isinstance(tokenizer, ByteTokenizer)):
        split = replace(split, chunk=split.chunk * _BYTES_PER_SUBWORD)
    if not trained_here or split.is_trivial or tokenizer.byte_lengths is None:
        return divide_running(draft.size, split, recipe.name)
    byte_lengths = np.append(tokenizer.byte_lengths, [1, 1])
    in_bytes = divide_running(sum(int(byte_lengths[codes].sum()) for codes in draft), split, recipe.name)
    offsets, passed = np.zeros_like(in_bytes.offsets), 0
    for codes in draft:
        ends = passed + np.cumsum(byte_lengths[codes])
        offsets += np.searchsorted(ends, in_bytes.offsets, "right")
        passed = int(ends[-1])
    return Division(offsets, in_bytes.shares)


def _unfitted(recipe: Recipe) -> SymbolTokenizer:
    fitting = recipe.fitting
    options: dict[str, Any] = {"normalize": fitting.normalize, "lowercase": fitting.lowercase}
    if fitting.kind == "byte":
        return ByteTokenizer.complete(**options).with_marks(*(("pad", "bos", "eos") if recipe.marks else ()))
    if fitting.kind == "char":
        return CharTokenizer(symbols=[], **options).with_marks(*(MARKS if recipe.marks else ["unk"]))
    return WordTokenizer(symbols=[], **options).with_marks(*MARKS)


def _groups(recipe: Recipe, sides: list[_Side]) -> list[list[_Side]]:
    """The sides that each vocabulary is fitted on."""
    return [sides] if recipe.fitting.shared else [[side] for side in sides]


def _fitted(recipe: Recipe, sides: list[_Side]) -> list[Tokenizer]:
    fitting, unfitted = recipe.fitting, _unfitted(recipe)
    if fitting.kind == "byte":
        return [unfitted] * len(sides)
    tokenizers: list[Tokenizer] = []
    for group in _groups(recipe, sides):
        scanner = group[0].scanner
        if isinstance(scanner, CharScanner) and fitting.min_count == 1 and fitting.max_vocab is None:
            counts = scanner.counts  # the whole file's alphabet
        else:
            blocks = (block for side in group for block in side.division.training_tokens(side.draft))
            counts = reduce(added, map_ahead(counts_of, blocks))
        tokenizers += [unfitted.fitted(scanner, counts, fitting.min_count, fitting.max_vocab)] * len(group)
    return tokenizers


def _trained_bpe(recipe: Recipe, reader: TextReader, writer: EntryWriter) -> list[Tokenizer]:
    fitting = recipe.fitting
    options: dict[str, Any] = {"normalize": fitting.normalize, "lowercase": fitting.lowercase}
    tokenizers: list[Tokenizer] = []
    with ExitStack() as drafts:
        sides = _scan(
            recipe, reader, writer, drafts, [ByteTokenizer.complete(**options)] * recipe.sides, documents=True
        )
        for group in _groups(recipe, sides):
            texts = (text for side in group for text in _training_texts(side, recipe.name))
            trained = SubwordTokenizer.trained(texts, fitting.min_count, fitting.max_vocab, **options)
            tokenizers += [trained] * len(group)
    return tokenizers


def _training_texts(side: _Side, name: str) -> Iterator[str]:
    marks_as_line_ends = bytes.maketrans(bytes([END_BYTE]), b"\n")
    blocks = side.division.training_tokens(side.draft)
    data = (block.tobytes().translate(marks_as_line_ends, bytes([START_BYTE])) for block in blocks)
    texts = codecs.iterdecode(data, "utf-8", "ignore")  # a split may fall inside a character
    small = (text[start : start + _BPE_TEXT_CHARS] for text in texts for start in range(0, len(text), _BPE_TEXT_CHARS))
    return recut(small, lambda text: max(after_white_space(text) - 1, 0) or len(text), name)


def _ids(recipe: Recipe, side: _Side, tokenizer: Tokenizer) -> Iterator[Array]:
    table = tokenizer.table(side.scanner)
    missing, narrow = table < 0, table.astype(narrowest(tokenizer.vocab_size))
    may_miss = np.delete(missing, side.scanner.marks).any() or (tokenizer.kind == "word" and tokenizer.eos_id is None)

    def look_up(codes: Array) -> Array:
        if may_miss and missing[codes].any():
            raise DataError(
                f"{recipe.name} has symbols that the vocabulary lacks, and the vocabulary has no mark for them. "
                "Remove them, or leave `vocab` out to fit a new one."
            )
        return translate(codes, narrow)

    return map_ahead(look_up, side.draft)
