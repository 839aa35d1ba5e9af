"""Mixtures: their batches beside those of one corpus and of other mixers, and how soon many corpora start."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from seqfeed.datamodules import ChunkDataModule, PackedDataModule, ParallelDataModule

from . import texts
from .delivering import SHAPES, batches_in, litdata_windows
from .timing import compare

_WEIGHTS = {f"part{number}": 10.0 - number for number in range(10)}


def mixed_rows(folder: Path) -> None:
    """The mixed text as one corpus, and as ten. The alternatives get each corpus's ids as ready-made rows."""
    import datasets
    from litdata import CombinedStreamingDataset, StreamingDataLoader

    whole, documents = texts.saved(texts.mixed(), folder / "all.jsonl"), texts.mixed()
    parts = {name: texts.saved(documents[n::10], folder / f"{name}.jsonl") for n, name in enumerate(_WEIGHTS)}
    shares = [weight / sum(_WEIGHTS.values()) for weight in _WEIGHTS.values()]
    for rows, length in SHAPES:
        options: dict[str, Any] = {"tokenizer": "word", "max_vocab": 50_000, "batch_size": rows, "seq_len": length}
        kinds: dict[str, Any] = {"chunks": ChunkDataModule, "whole rows": partial(PackedDataModule, whole=True)}
        mixed = {name: kind(parts, weights=_WEIGHTS, **options) for name, kind in kinds.items()}
        for name, kind in kinds.items():
            _beside_one(f"{name}, {rows} x {length}", mixed[name], kind(whole, **options))
        ids = [part.corpora[0].ids[:] for part in mixed["chunks"].parts("train")]
        tables = [
            datasets.Dataset.from_dict({"ids": each[: len(each) - len(each) % (length + 1)].reshape(-1, length + 1)})
            for each in ids
        ]
        interleaved = datasets.interleave_datasets([table.shuffle(0) for table in tables], shares, seed=0)
        streams = [litdata_windows(each, length, folder / f"litdata{length}-{n}") for n, each in enumerate(ids)]
        combined = CombinedStreamingDataset(streams, weights=shares, iterate_over_all=False)
        others = {
            "interleave_datasets": DataLoader(interleaved.with_format("torch"), rows),
            "LitData": StreamingDataLoader(combined, batch_size=rows),
        }
        compare(
            f"Ten corpora beside other mixers, {rows} x {length}",
            {name: partial(batches_in, data.train_dataloader()) for name, data in mixed.items()},
            {name: partial(batches_in, loader, 200) for name, loader in others.items()},
            "us a batch",
            rounds=5,
        )


def mixed_pairs(folder: Path) -> None:
    sides = [path.read_text(encoding="utf-8").splitlines() for path in texts.standard("multi30k").values()]
    pairs = list(zip(*sides, strict=True))
    parts = {name: pairs[number::10] for number, name in enumerate(_WEIGHTS)}
    options: dict[str, Any] = {"batch_size": 128, "split": (1, 0, 0)}
    _beside_one(
        "128 pairs", ParallelDataModule(parts, weights=_WEIGHTS, **options), ParallelDataModule(pairs, **options)
    )


def many_corpora(folder: Path) -> None:
    """From making the DataModule to its first batch, with the summary that a Trainer prints."""
    documents = texts.mixed()
    parts = {f"part{n}": texts.saved(documents[n::1000], folder / f"{n}.jsonl") for n in range(1000)}
    time.sleep(2)  # the cache trusts a file's stamp only once it has settled
    print("\nA thousand corpora")
    for tokenizer in "hf:openai-community/gpt2", "word":
        for name, kind in ("chunks", ChunkDataModule), ("whole rows", partial(PackedDataModule, whole=True)):
            seconds = []
            for _ in "cold", "warm":
                start = time.perf_counter()
                data = kind(parts, tokenizer=tokenizer, seq_len=1024, cache_dir=folder / f"{tokenizer[:2]} {name}")
                data.summary()
                next(iter(data.train_dataloader()))
                seconds.append(time.perf_counter() - start)
            print(f"  {name:12}{tokenizer:28}cold {seconds[0]:5.1f} s, warm {seconds[1]:5.1f} s", flush=True)


def _beside_one(title: str, mixed: Any, alone: Any) -> None:
    ours, others = (
        {name: partial(batches_in, data.train_dataloader())} for name, data in [("ten", mixed), ("one", alone)]
    )
    compare(f"Ten corpora beside one: {title}", ours, others, "us a batch", rounds=7)
