"""Each format, from a file to a finished cache, beside `datasets.load_dataset`.

Text is read as bytes, which is the least that seqfeed can do with it. datasets only stores it.
"""

import csv
import json
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqfeed.datamodules import ChunkDataModule, PackedDataModule

from . import texts
from .delivering import records_of
from .preparing import cold
from .timing import race


def formats(folder: Path) -> None:
    mixed = texts.mixed()
    for documents in mixed[: len(mixed) // 100], mixed[: len(mixed) // 10], mixed:
        jsonl = texts.saved(documents, folder / "a.jsonl")
        size, options = jsonl.stat().st_size, {"tokenizer": "byte", "column": "text"}
        for name, (builder, write) in _TEXT_FORMATS.items():
            write(documents, path := folder / name)
            ours = {"seqfeed": cold(ChunkDataModule, path, **options)}
            race(name, size, ours, {"load_dataset": partial(_loaded, builder, path)})
        ids = records_of(PackedDataModule(jsonl, max_vocab=50_000, tokenizer="word"), 0)
        table = pa.table({"input_ids": ids, "labels": [np.where(each % 2, each, -100) for each in ids]})
        pq.write_table(table, folder / "ids.parquet", row_group_size=1000)
        (folder / "ids.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
        for name, builder in ("ids.parquet", "parquet"), ("ids.jsonl", "json"):
            ours = {"seqfeed": cold(PackedDataModule, folder / name)}
            race(f"{name} with labels", size, ours, {"load_dataset": partial(_loaded, builder, folder / name)})


def _loaded(builder: str, path: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    with tempfile.TemporaryDirectory() as cache:
        datasets.load_dataset(builder, data_files=str(path), cache_dir=cache)


def _as_array(documents: list[str], path: Path) -> None:
    path.write_text(json.dumps([{"text": text} for text in documents], indent=1))


def _as_arrow(documents: list[str], path: Path) -> None:
    table = pa.table({"text": documents})
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 1000)


def _as_csv(documents: list[str], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["text"], *([text] for text in documents)])


def _as_archive(documents: list[str], path: Path) -> None:
    members = [texts.saved(documents[number::10], path.with_name(f"{number}.jsonl")) for number in range(10)]
    is_zip = path.suffix == ".zip"
    archive: Any = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) if is_zip else tarfile.open(path, "w:gz")  # noqa: SIM115
    with archive:
        for member in members:
            (archive.write if is_zip else archive.add)(member, member.name)


_TEXT_FORMATS: dict[str, tuple[str, Callable[[list[str], Path], None]]] = {
    "a.json": ("json", _as_array),
    "a.arrow": ("arrow", _as_arrow),
    "a.csv": ("csv", _as_csv),
    "a.zip": ("json", _as_archive),
    "a.tar.gz": ("json", _as_archive),
}
