"""From a file to ids, with a cold cache. nanoGPT's and pytorch/examples' methods are written anew here."""

import csv
import json
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch

from seqfeed.datamodules import PackedDataModule, ParallelDataModule, StreamDataModule, TextDataModule

from . import texts
from .timing import compare

_GPT2 = "openai-community/gpt2"
Method = Callable[[Path], object]


def words(folder: Path) -> None:
    ours = {"seqfeed": _ours(StreamDataModule)}
    _race("Words, 11 MB", texts.standard("wikitext-2"), ours, {"two passes": _two_passes})
    others = {"two passes": _two_passes, "pytorch/examples' method": _dictionary_then_tensors}
    _race("Words, 50 MB", texts.english(folder, 50), {**ours, "seqfeed, as lines": _ours(PackedDataModule)}, others)
    _race("Words, 500 MB", texts.english(folder, 500), ours, {"two passes": _two_passes}, rounds=1)
    _race("Words, 50 MB of Cyrillic", texts.english(folder, 50, cyrillic=True), ours, {"two passes": _two_passes})
    _race("Words, 50 MB of source code", texts.source_code(folder, 50), ours, {"two passes": _two_passes})


def characters(folder: Path) -> None:
    ours, others = {"seqfeed": _ours(StreamDataModule, tokenizer="char")}, {"nanoGPT's method": _list_of_characters}
    _race("Characters, 1 MB", texts.standard("tinyshakespeare"), ours, others)
    _race("Characters, 50 MB", texts.english(folder, 50), ours, others)
    _race("Characters, 50 MB of Cyrillic", texts.english(folder, 50, cyrillic=True), ours, others)


def subwords(folder: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    tokenizers.Tokenizer.from_pretrained(_GPT2).save(definition := str(folder / "tokenizer.json"))

    def mapped(path: Path) -> Any:
        backend = tokenizers.Tokenizer.from_file(definition)

        def encode(rows: dict[str, list[str]]) -> dict[str, Any]:
            return {"ids": [encoding.ids for encoding in backend.encode_batch_fast(rows["text"])]}

        lines = datasets.Dataset.from_text(str(path), cache_dir=tempfile.mkdtemp(dir=folder))
        return lines.map(encode, batched=True, remove_columns="text")

    options: dict[str, Any] = {"tokenizer": definition, "record": "line"}
    for title, path in ("11 MB", texts.standard("wikitext-2")), ("10 MB of source code", texts.source_code(folder, 10)):
        ids = StreamDataModule(path, **options).part("train").corpora[0].ids
        if not np.array_equal(ids[ids != 50256], mapped(path).data["ids"].combine_chunks().flatten()):
            raise RuntimeError(f"The ids of {path} differ.")
        _race(
            f"GPT-2 subwords, {title}", path, {"seqfeed": _ours(StreamDataModule, **options)}, {"datasets.map": mapped}
        )


def tables(folder: Path) -> None:
    sides = [path.read_text(encoding="utf-8").splitlines() for path in texts.standard("multi30k").values()]
    rows = [("de", "en"), *((f"{de} {n}", en) for n in range(10) for de, en in zip(*sides, strict=True))]
    (folder / "a.tsv").write_text("".join(f"{de}\t{en}\n" for de, en in rows), encoding="utf-8")
    (folder / "a.jsonl").write_text("".join(json.dumps({"de": de, "en": en}) + "\n" for de, en in rows[1:]))
    with (folder / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    for kind in "tsv", "csv", "jsonl":
        ours = {"seqfeed": _ours(ParallelDataModule, columns=("de", "en"))}
        _race(
            f"Pairs of words, 290,000 rows of {kind}", folder / f"a.{kind}", ours, {"two passes": _rows_in_two_passes}
        )


def _race(title: str, path: Path, ours: Mapping[str, Method], others: Mapping[str, Method], rounds: int = 3) -> None:
    def megabytes(method: Method) -> float:
        method(path)
        return path.stat().st_size / 1e6

    jobs = [{name: partial(megabytes, method) for name, method in side.items()} for side in (ours, others)]
    compare(title, jobs[0], jobs[1], "MB/s", rounds)


def _ours(cls: type[TextDataModule], **options: Any) -> Method:
    def prepare(path: Path) -> None:
        with tempfile.TemporaryDirectory() as cache:
            cls(path, cache_dir=cache, **options).summary()

    return prepare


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


def _dictionary_then_tensors(path: Path) -> object:
    numbers: dict[str, int] = {}

    def add(word: str) -> None:
        if word not in numbers:
            numbers[word] = len(numbers)

    with path.open(encoding="utf-8") as file:
        for line in file:
            for word in [*line.split(), "<eos>"]:
                add(word)
        file.seek(0)
        return torch.cat([torch.tensor([numbers[word] for word in [*line.split(), "<eos>"]]) for line in file])


def _list_of_characters(path: Path) -> None:
    text = path.read_text(encoding="utf-8")
    numbers = {character: n for n, character in enumerate(sorted(set(text)))}
    with tempfile.TemporaryFile() as file:
        np.array([numbers[character] for character in text], np.uint16).tofile(file)
