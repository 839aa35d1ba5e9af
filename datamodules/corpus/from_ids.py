"""Builds a corpus from ready-made ids or vectors. A single .npy or .bin file of running text stays where it is."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..arrays import Array, narrowest, offsets_of
from ..cache import Cache, EntryWriter
from ..errors import MAX_VOCAB, DataError
from ..formats.hdf5 import hdf5_blocks
from ..formats.ids import IdBlock, listed_blocks, mapped, outside_vocabulary, read_blocks
from ..formats.lua import lua_blocks, mixer_blocks
from ..formats.memory import InMemory
from ..formats.sources import File, Source
from ..tokenizing.base import IdTokenizer, Tokenizer
from .division import Division, divide_records, divide_running, keys_of_arrays
from .draft import Draft
from .recipe import Recipe
from .storage import write_common, write_side


def build_from_ids(recipe: Recipe, cache: Cache, writer: EntryWriter) -> dict[str, Any]:
    source, *others = recipe.every_source
    if recipe.layout == "running" and not others and isinstance(source, File) and source.kind in ("npy", "bin"):
        return _in_place(recipe, mapped(source, recipe.reading, cache), writer)
    with ExitStack() as stack:
        drafts = [stack.enter_context(Draft(writer.folder)) for _ in range(recipe.sides)]
        keys, id_count = [np.zeros(0, np.uint32)], 0
        for name, blocks in _pairs(recipe, cache) if recipe.layout == "pairs" else _singles(recipe, cache):
            for side, (block, draft) in enumerate(zip(blocks, drafts, strict=False)):
                values = block.values
                if values.dtype.kind != "f":
                    id_count = max(id_count, _checked_id_count(recipe, side, values, name))
                    values = values.astype(narrowest(id_count))
                elif recipe.layout == "running":
                    raise DataError(f"{name} holds floats. Pass integer ids, or give vectors to PackedDataModule.")
                draft.append(values, block.lengths)
            if blocks[0].batch_sizes is not None:
                writer.append("batch_sizes", blocks[0].batch_sizes)
            if blocks[0].lengths is not None and not recipe.split.is_trivial:
                keys.append(keys_of_arrays(blocks[0].values, blocks[0].lengths))
        if not drafts[0].size:
            raise DataError(f"{recipe.name} is empty. Pass a source with ids in it.")
        if recipe.layout == "running":
            divisions = [divide_running(drafts[0].size, recipe.split, recipe.name)]
        else:
            shares = divide_records(drafts[0].lengths, np.concatenate(keys), recipe.split, recipe.name).shares
            divisions = [Division(offsets_of(draft.lengths), shares) for draft in drafts]
        tokenizers = _tokenizers(recipe, id_count)
        facts = [
            write_side(writer, side, _narrowed(draft, tokenizers[side]), divisions[side], tokenizers[side])
            for side, draft in enumerate(drafts)
        ]
    as_given = recipe.layout == "running" or isinstance(source, InMemory) or recipe.reading.record == "file"
    framed = not as_given and tokenizers[0].eos_id is not None
    return {**write_common(writer, recipe, divisions[0].shares, tokenizers, facts), "framed": framed}


def _in_place(recipe: Recipe, ids: np.memmap, writer: EntryWriter) -> dict[str, Any]:
    id_count = max((_checked_id_count(recipe, 0, block, recipe.name) for block in read_blocks(ids)), default=0)
    tokenizers = _tokenizers(recipe, id_count)
    division = divide_running(len(ids), recipe.split, recipe.name)
    facts = write_side(writer, 0, read_blocks(ids), division, tokenizers[0], in_place=True)
    return {**write_common(writer, recipe, division.shares, tokenizers, [facts]), "framed": False}


def _tokenizers(recipe: Recipe, id_count: int) -> list[Tokenizer]:
    if recipe.tokenizers:
        return recipe.tokenizers
    tokenizer = IdTokenizer(size=recipe.reading.num_ids or id_count)
    return [tokenizer.with_marks("pad") if "pad" in recipe.marks and id_count else tokenizer]


def _checked_id_count(recipe: Recipe, side: int, ids: Array, name: str) -> int:
    size = recipe.tokenizers[side].vocab_size if recipe.tokenizers else recipe.reading.num_ids
    lowest, highest = int(ids.min(initial=0)), int(ids.max(initial=0))
    if lowest < 0 or highest >= (size or MAX_VOCAB):
        raise outside_vocabulary(name, lowest if lowest < 0 else highest, size or MAX_VOCAB)
    return highest + 1


def _narrowed(blocks: Iterable[Array], tokenizer: Tokenizer) -> Iterator[Array]:
    dtype = narrowest(tokenizer.vocab_size)
    return (block if block.dtype.kind == "f" else block.astype(dtype) for block in blocks)


def _singles(recipe: Recipe, cache: Cache) -> Iterator[tuple[str, list[IdBlock]]]:
    tokenizer = recipe.tokenizers[0] if recipe.tokenizers else None
    for source in recipe.every_source:
        blocks = _blocks_of(source, recipe, tokenizer, cache)
        if recipe.layout == "sequences":
            blocks = _as_records(blocks, source.name, tokenizer, whole=recipe.reading.record == "file")
        yield from ((source.name, [block]) for block in blocks)


def _blocks_of(source: Source, recipe: Recipe, tokenizer: Tokenizer | None, cache: Cache) -> Iterator[IdBlock]:
    if isinstance(source, InMemory):
        return listed_blocks(source)
    if source.kind == "torch7":
        return lua_blocks(source, tokenizer, cache)
    if source.kind == "hdf5":
        raise DataError(f"{source.name} is an HDF5 file of pairs. Open it with HDF5DataModule.")
    return map(IdBlock, read_blocks(mapped(source, recipe.reading, cache)))


def _as_records(blocks: Iterable[IdBlock], name: str, tokenizer: Tokenizer | None, *, whole: bool) -> Iterator[IdBlock]:
    """Cut a stream after each end mark, and put a start mark before each sequence; or keep it `whole`."""
    held: list[Array] = []

    def released(stream: Array) -> IdBlock:
        if whole or tokenizer is None:
            return IdBlock(stream, np.array([len(stream)]))
        starts = np.append(0, np.flatnonzero(stream[:-1] == tokenizer.eos_id) + 1)
        return IdBlock(np.insert(stream, starts, tokenizer.marks["bos"]), np.diff(starts, append=len(stream)) + 1)

    for block in blocks:
        if block.lengths is not None:
            yield block
        elif whole:
            held.append(block.values)
        elif tokenizer is None or tokenizer.eos_id is None:
            raise DataError(
                f'{name} is one stream of ids, with no end mark to cut it at. Pass its `vocab`, or record="file", '
                "or use StreamDataModule."
            )
        else:
            values = block.values.astype(np.int64)
            if cut := int(np.flatnonzero(values == tokenizer.eos_id).max(initial=-1)) + 1:
                yield released(np.concatenate([*held, values[:cut]]))
                held = []
            held.append(values[cut:])
    if sum(map(len, held)):
        yield released(np.concatenate(held))


def _pairs(recipe: Recipe, cache: Cache) -> Iterator[tuple[str, list[IdBlock]]]:
    if not recipe.tokenizers:
        raise DataError(f"{recipe.name} needs its dictionaries. Pass vocab={{'source': ..., 'target': ...}}.")
    if len(set(map(len, recipe.sources))) > 1:
        raise DataError(f"{recipe.name}: the sides have unequal numbers of files. Pass one target for each source.")
    for sources in zip(*recipe.sources, strict=True):
        files = [source for source in sources if isinstance(source, File)]
        kinds = [source.kind for source in sources]
        if kinds == ["hdf5"]:
            blocks = hdf5_blocks(files[0], recipe.tokenizers, cache)
        elif kinds == ["torch7"] * recipe.sides:
            blocks = mixer_blocks(files, recipe.tokenizers, cache)
        else:
            raise DataError(
                f"{recipe.name} can't be read as pairs. Pass text, an HDF5 file, or MIXER's two files as "
                "{'source': ..., 'target': ...}."
            )
        yield from ((sources[0].name, block) for block in blocks)
