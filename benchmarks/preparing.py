"""From a file to ids, with a cold cache. nanoGPT's method is written anew here."""

import csv
import json
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqfeed.datamodules import PackedDataModule, ParallelDataModule, StreamDataModule, TextDataModule

from . import texts
from .timing import Task, race


def cold(cls: type[TextDataModule], source: Any, **options: Any) -> Task:
    def prepare() -> None:
        with tempfile.TemporaryDirectory() as cache:
            cls(source, cache_dir=cache, **options).summary()

    return prepare


def every_way(documents: list[str], folder: Path, **options: Any) -> dict[str, Task]:
    """Ours, from each format and in both layouts."""
    plain, jsonl, parquet = (texts.saved(documents, folder / f"a.{kind}") for kind in ("txt", "jsonl", "parquet"))
    return {
        "plain text, running": cold(StreamDataModule, plain, **options),
        "plain text, a record a line": cold(PackedDataModule, plain, **options),
        "JSON Lines, running": cold(StreamDataModule, jsonl, **options),
        "JSON Lines, records": cold(PackedDataModule, jsonl, **options),
        "Parquet, records": cold(PackedDataModule, parquet, **options),
    }


def kinds_of_text() -> dict[str, list[str]]:
    return {"mixed text": texts.mixed(), "source code": texts.source_code(30), "Cyrillic": texts.cyrillic()}


def words(folder: Path) -> None:
    _against(folder, "word", "two passes", _two_passes, texts.standard("wikitext-2"))


def characters(folder: Path) -> None:
    for kind in "char", "byte":
        _against(folder, kind, "nanoGPT's method", _list_of_characters, texts.standard("tinyshakespeare"))


def _against(folder: Path, kind: str, name: str, method: Callable[[Path], object], small: Path) -> None:
    ours = {"plain text, running": cold(StreamDataModule, small, tokenizer=kind)}
    race(f"{kind}, {small.parent.name}", small.stat().st_size, ours, {name: partial(method, small)})
    for title, documents in kinds_of_text().items():
        ours, plain = every_way(documents, folder, tokenizer=kind), folder / "a.txt"
        race(f"{kind}, {title}", plain.stat().st_size, ours, {name: partial(method, plain)})


def tables(folder: Path) -> None:
    lines = [line for text in texts.mixed() for line in map(" ".join, map(str.split, text.split("\n"))) if line]
    rows = [("de", "en"), *zip(lines[:600_000:2], lines[1:600_000:2], strict=True)]
    (folder / "a.tsv").write_text("".join(f"{de}\t{en}\n" for de, en in rows), encoding="utf-8")
    (folder / "a.jsonl").write_text("".join(json.dumps({"de": de, "en": en}) + "\n" for de, en in rows[1:]))
    with (folder / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    for kind in "tsv", "csv", "jsonl":
        path = folder / f"a.{kind}"
        ours = {"seqfeed": cold(ParallelDataModule, path, columns=("de", "en"), tokenizer="word")}
        others = {"two passes": partial(_rows_in_two_passes, path)}
        race(f"word, 300,000 pairs in {kind}", path.stat().st_size, ours, others)


def _two_passes(path: Path) -> object:
    counts: Counter[str] = Counter()
    with path.open(encoding="utf-8") as file:
        for line in file:
            counts.update(line.split())
        numbers, ids = {word: n for n, (word, _) in enumerate(counts.most_common(), 1)}, array("i")
        file.seek(0)
        for line in file:
            ids.extend(map(numbers.__getitem__, line.split()))
            ids.append(0)
    return ids


def _rows_in_two_passes(path: Path) -> object:
    with path.open(encoding="utf-8", newline="") as file:
        readers: dict[str, Any] = {
            ".tsv": (line.split("\t") for line in file),
            ".csv": csv.reader(file),
            ".jsonl": (json.loads(line).values() for line in file),
        }
        columns = list(zip(*readers[path.suffix], strict=True))
    sides = []
    for column in columns:
        counts: Counter[str] = Counter()
        for text in column:
            counts.update(text.split())
        numbers = {word: n for n, (word, _) in enumerate(counts.most_common())}
        sides.append([array("i", map(numbers.__getitem__, text.split())) for text in column])
    return sides


def _list_of_characters(path: Path) -> None:
    text = path.read_text(encoding="utf-8")
    numbers = {character: n for n, character in enumerate(sorted(set(text)))}
    with tempfile.TemporaryFile() as file:
        np.array([numbers[character] for character in text], np.uint16).tofile(file)
