"""Shuffled batches from a warm cache, with no workers. Ours are whole epochs, with their planning counted."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from seqfeed import datamodules
from seqfeed.datamodules.basics.arrays import Array
from seqfeed.datamodules.formats.builtin import stored_as_hdf5

from . import texts
from .timing import compare

SHAPES = (20, 35), (64, 256), (32, 1024)


def windows(folder: Path) -> None:
    import datasets

    path, lines = (texts.saved(texts.mixed(), folder / name) for name in ("a.jsonl", "a.txt"))
    for rows, length in SHAPES:
        options: dict[str, Any] = {"tokenizer": "word", "max_vocab": 50_000, "batch_size": rows, "seq_len": length}
        ours = {
            "ChunkDataModule": datamodules.ChunkDataModule(path, **options),
            "StreamDataModule": datamodules.StreamDataModule(path, **options),
            "PackedDataModule": datamodules.PackedDataModule(path, **options),
            "PackedDataModule, separator": datamodules.PackedDataModule(path, separator=True, **options),
            "PackedDataModule, whole": datamodules.PackedDataModule(path, whole=True, **options),
            "PackedDataModule, a record a line": datamodules.PackedDataModule(lines, **options),
        }
        ids = ours["ChunkDataModule"].part("train").corpora[0].ids[:]
        table = datasets.Dataset.from_dict({"ids": ids[: len(ids) - len(ids) % (length + 1)].reshape(-1, length + 1)})
        others = {
            "DataLoader": DataLoader(_Windows(torch.from_numpy(ids.astype(np.int64)), length), rows, shuffle=True),
            "LitData": DataLoader(litdata_windows(ids, length, folder / f"litdata{length}"), rows),
            "datasets": DataLoader(table.with_format("torch"), rows, shuffle=True),
            "nanoGPT's method": _RandomWindows(ids, rows, length, folder / "ids.bin"),
        }
        _race(f"Batches of {rows} x {length}", ours, others)


def pairs(folder: Path) -> None:
    options: dict[str, Any] = {"train": texts.standard("multi30k"), "split": (1, 0, 0), "batch_size": 128}
    parallel = datamodules.ParallelDataModule(**options)
    sides = [records_of(parallel, side) for side in (0, 1)]
    listed = [[source.tolist(), target.tolist()] for source, target in zip(*sides, strict=True)]
    (folder / "a.hdf5").write_bytes(stored_as_hdf5(listed, list(map(len, parallel.tokenizers)), 128))
    vocab = {"source": parallel.source_tokenizer, "target": parallel.target_tokenizer}
    ours = {
        "ParallelDataModule": parallel,
        "BinnedDataModule": datamodules.BinnedDataModule(**options),
        "HDF5DataModule": datamodules.HDF5DataModule(folder / "a.hdf5", vocab=vocab, split=(1, 0, 0)),
    }

    def padded(rows: list[list[Tensor]]) -> list[Tensor]:
        return [pad_sequence(list(side), batch_first=True) for side in zip(*rows, strict=True)]

    tensors: Any = [list(map(torch.tensor, pair)) for pair in listed]
    _race("128 pairs", ours, {"DataLoader with pad_sequence": DataLoader(tensors, 128, True, collate_fn=padded)})


def packers(folder: Path) -> None:
    """The others get the records as arrays in memory."""
    import grain
    from litdata.pipeline import Pipeline

    for name, label in ("a.jsonl", "documents"), ("a.txt", "lines"):
        path = texts.saved(texts.mixed(), folder / name)
        for rows, length in SHAPES[1:]:
            data = datamodules.PackedDataModule(path, max_vocab=50_000, whole=True, batch_size=rows, seq_len=length)
            pieces = [
                {"ids": ids[at : at + length]} for ids in records_of(data, 0) for at in range(0, len(ids), length)
            ]
            shuffled = grain.MapDataset.source(pieces).shuffle(0).to_iter_dataset(grain.ReadOptions(0, 0))
            packed = grain.experimental.FirstFitPackIterDataset(
                shuffled, length_struct={"ids": length}, num_packing_bins=128
            )
            by_litdata = Pipeline.from_dataset(pieces, num_lanes=1).pack(length, strategy="first_fit", field="ids")
            others = {"Grain": packed.batch(rows), "LitData": by_litdata.batch(rows)}
            _race(f"Packed {label}, {rows} x {length}", {"PackedDataModule, whole": data}, others, 100)


def records_of(data: datamodules.TextDataModule, side: int) -> list[Array]:
    blocks = data.part("train").corpora[side].framed_blocks()
    return [record for ids, offsets in blocks for record in np.split(ids.astype(np.int64), offsets[1:-1])]


def batches_in(loader: Iterable[Any], most: int | None = None) -> int:
    return sum(1 for _ in islice(loader, most))


def _race(title: str, ours: dict[str, Any], others: dict[str, Any], batches_of_others: int = 2000) -> None:
    epochs = {name: partial(batches_in, data.train_dataloader()) for name, data in ours.items()}
    stretches = {name: partial(batches_in, loader, batches_of_others) for name, loader in others.items()}
    compare(title, epochs, stretches, "us a batch", rounds=5)


class _Windows(Dataset[Tensor]):
    """Windows of one more than the length, which leaves the shifting to the model."""

    def __init__(self, ids: Tensor, length: int) -> None:
        self._ids, self._length = ids, length

    def __len__(self) -> int:
        return (len(self._ids) - 1) // self._length

    def __getitem__(self, number: int) -> Tensor:
        return self._ids[number * self._length : (number + 1) * self._length + 1]


class _RandomWindows:
    """Maps the file anew for each batch, and stacks windows drawn with replacement."""

    def __init__(self, ids: Array, rows: int, length: int, path: Path) -> None:
        ids.tofile(path)
        self._path, self._dtype, self._rows, self._length = path, ids.dtype, rows, length

    def __iter__(self) -> Iterator[list[Tensor]]:
        while True:
            ids = np.memmap(self._path, self._dtype, "r")
            starts = torch.randint(len(ids) - self._length, (self._rows,))
            shifted = ([ids[at + n : at + n + self._length].astype(np.int64) for at in starts] for n in (0, 1))
            yield [torch.stack(list(map(torch.from_numpy, rows))) for rows in shifted]


def litdata_windows(ids: Array, length: int, folder: Path) -> Any:
    from litdata import StreamingDataset, TokensLoader
    from litdata.streaming import Cache

    folder.mkdir()
    writer = Cache(str(folder), chunk_bytes="64MB", item_loader=TokensLoader())
    for number, piece in enumerate(np.array_split(ids, 100)):
        writer[number] = torch.from_numpy(piece.astype(np.int32))
    writer.done()
    writer.merge()
    return StreamingDataset(str(folder), item_loader=TokensLoader(length + 1), shuffle=True)
