"""JSON, Arrow, columns of ids, compressions, and files that aren't what they seem."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import random
import sys
from pathlib import Path

import datasets
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from pyarrow import feather
from support import WHOLE, ids_of, lines, placed, sequences_in, texts_of, write, write_hdf5

from seqfeed.datamodules import (
    ChunkDataModule,
    DataError,
    HDF5DataModule,
    PackedDataModule,
    ParallelDataModule,
    StreamDataModule,
)
from seqfeed.datamodules.formats import files

TEXTS = ['a "quoted", text', "zwölf ] } [", "12"]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]


def records_in(source, **options):
    return texts_of(PackedDataModule(source, tokenizer="byte", **WHOLE, **options))


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_streamed(indent, block_bytes, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    assert records_in(write("a.json", json.dumps(ROWS, indent=indent)), column="text") == TEXTS
    assert records_in(write("b.json", json.dumps([*TEXTS[:2], 12], indent=indent) + "\n")) == TEXTS


def test_json_that_is_lines_or_objects_or_pairs():
    assert records_in(write("a.json", lines(map(json.dumps, ROWS))), column="text") == TEXTS
    for name in "b.json", "b.jsonl":
        assert records_in(write(name, lines(json.dumps(row, indent=1) for row in ROWS)), column="text") == TEXTS
    assert records_in(write("c.jsonl", json.dumps(ROWS)), column="text") == TEXTS
    for content in '[["a", "b"], ["c", "d"]]', '["a", "b"]\n["c", "d"]\n':
        assert texts_of(ParallelDataModule(write("d.json", content), **WHOLE), side=1) == ["b", "d"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"text": "a"},\n{"text": "b"}\n', "line 4, is not JSON"),
        ('[\n{"text": "a"}\n{"text": "b"}]', "line 3, is not JSON .a comma"),
        ('[\n{"text": "a"},\n{"other": "b"}]', "line 3, has no 'text'"),
        ('{\n"text": [{"a": 1}]}', "holds a list, not text"),
    ],
)
def test_broken_json_is_named_with_its_line(content, message):
    with pytest.raises(DataError, match=f"a.json.*{message}"):
        records_in(write("a.json", content), column="text")


def test_a_missing_text_is_an_empty_record():
    assert records_in(write("a.jsonl", '{"id": 1, "text": NaN}\n{"id": 2, "text": "nan"}\n'), column="text") == [
        "",
        "nan",
    ]


@pytest.mark.parametrize("format", ["jsonl", "json", "csv", "tsv", "parquet", "arrow", "text"])
def test_format_says_what_a_file_is(format):
    table, rows = pa.table({"text": TEXTS}), io.StringIO()
    csv.writer(rows).writerows([["text"], *([text] for text in TEXTS)])
    {
        "jsonl": lambda: write("data", lines(json.dumps({"text": text}) for text in TEXTS)),
        "json": lambda: write("data", json.dumps([{"text": text} for text in TEXTS])),
        "csv": lambda: write("data", rows.getvalue()),
        "tsv": lambda: write("data", lines(["text", *TEXTS])),
        "parquet": lambda: pq.write_table(table, "data"),
        "arrow": lambda: feather.write_feather(table, "data"),
        "text": lambda: write("data.csv", lines(TEXTS)),
    }[format]()
    given = {"source": "data.csv"} if format == "text" else {"source": "data", "column": "text"}
    assert records_in(**given, format=format) == TEXTS


def test_format_ids_takes_npy_and_raw_files():
    np.save("a", np.arange(9)), Path("a.npy").rename("a"), np.arange(9, dtype=np.uint16).tofile("b")
    for data in StreamDataModule("a", format="ids", **WHOLE), StreamDataModule("b", format="ids", dtype="u2", **WHOLE):
        assert ids_of(data) == list(range(9))


def zstd(data, **parameters):
    module = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    compressor = module.ZstdCompressor(options={module.CompressionParameter[k]: v for k, v in parameters.items()})
    return compressor.compress(data) + compressor.flush()


SKIPPED_FRAME = b"\x50\x2a\x4d\x18\4\0\0\0abcd"
COMPRESSED = {
    "members.gz": lambda a, b: gzip.compress(a) + gzip.compress(b) + gzip.compress(b""),
    "streams.bz2": lambda a, b: bz2.compress(a) + bz2.compress(b),
    "streams.xz": lambda a, b: lzma.compress(a) + lzma.compress(b),
    "alone.lzma": lambda a, b: lzma.compress(a + b, lzma.FORMAT_ALONE),
    "parallel.zst": lambda a, b: SKIPPED_FRAME + zstd(a) + SKIPPED_FRAME + zstd(b),
    "long.zstd": lambda a, b: zstd(a + b, window_log=31),
    "frames.lz4": lambda a, b: pa.compress(a, "lz4", asbytes=True) + pa.compress(b, "lz4", asbytes=True),
}


@pytest.mark.parametrize("name", COMPRESSED)
def test_what_the_usual_compressors_write(name):
    content = COMPRESSED[name](b"one\ntw", b"o\n")
    assert records_in(write(name, content)) == ["one", "two"]
    with pytest.raises(DataError, match=f"{name} can't be read as"):
        records_in(write(name, content[:-3]))


NOISE = random.Random(0).randbytes(3000)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        *((f"a.{kind}", POINTER, "Git LFS pointer.*git lfs pull") for kind in ("txt", "parquet", "jsonl.gz", "bin")),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + NOISE, "is a picture"),
        ("a.jsonl", gzip.compress(NOISE), "gzip.*End its name in .gz"),
        ("part-0", b"PAR1\x15\0" + NOISE, 'format="parquet"'),
        ("a.pkl", pickle.dumps([0, "a"]), "pickle"),
        ("a.dat", NOISE, "a binary file"),
        ("a.dat", np.arange(100, dtype=np.int32).tobytes(), "a binary file"),
        ("a.idx", b"MMIDIDX\0\0", "index of a .bin file"),
        ("a.arrow", "text", "can't be read as Arrow"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_file_that_is_no_text_is_called_what_it_is(name, content, cause, encoding):
    with pytest.raises(DataError, match=f"{name} .*{cause}") as failure:
        records_in(write(name, content), encoding=encoding)
    assert "encoding" not in str(failure.value)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["plain text", "Привет, мир", "नमस्ते दुनिया आप कैसे हैं", "Größe zählt"])
def test_wide_text_without_a_byte_order_mark_is_refused_with_its_encoding(encoding, text):
    with pytest.raises(DataError, match=f'no byte order mark. Pass encoding="{encoding}"'):
        records_in(write("a.txt", f"{text}\n".encode(encoding)))
    assert records_in("a.txt", encoding=encoding) == [text]
    assert records_in(write("b.txt", "a\0b\n\x1b[1mc\x1b[0m\n")) == ["a\0b", "\x1b[1mc\x1b[0m"]


def test_options_take_effect_or_are_refused():
    path = write("a.txt", "title\n\none\ntwo\n")
    assert records_in(path, skip_rows=2) == ["one", "two"] and records_in(path, skip_rows=2, record="file") == [
        "one\ntwo"
    ]
    assert texts_of(StreamDataModule(path, skip_rows=3, **WHOLE)) == "two\n"
    pq.write_table(pa.table({"text": TEXTS}), "a.parquet")
    for given, option in ("a.parquet", {"skip_rows": 1}), (path, {"delimiter": ";"}), (TEXTS, {"format": "csv"}):
        with pytest.raises(DataError, match="would have no effect"):
            records_in(given, **option)
    with pytest.raises(DataError, match=r"transform.*`map`"):
        records_in(datasets.Dataset.from_list(ROWS).with_transform(lambda rows: rows), column="text")
    table = write("a.csv", "title\nde,en\na,b\n")
    data = ParallelDataModule(table, predict=write("b.txt", "a\na\n"), columns=("de", "en"), skip_rows=1, **WHOLE)
    assert texts_of(data, "predict") == ["a", "a"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'German,English \nja,"yes, sir"\n'),
        ("a.csv", "german;english\nja;yes, sir\n"),
        ("a.csv", "german\tenglish\nja\tyes, sir\n"),
        ("a.tsv", '"german"\t"english"\n"ja"\t"yes, sir"\n'),
        ("a.txt", "german|english\nja|yes, sir\n"),
    ],
)
def test_named_columns_are_found_where_only_one_reading_has_them(name, content):
    assert records_in(write(name, content), column="english") == ["yes, sir"]


def test_a_header_that_could_mean_two_columns_is_refused():
    with pytest.raises(DataError, match="more than one column 'text'"):
        records_in(write("a.csv", "Text,TEXT\na,b\n"), column="text")


@pytest.mark.parametrize("seed", range(6))
def test_any_csv_is_read_as_pythons_own_reader_reads_it(seed, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 150)
    draw, content = random.Random(seed), io.StringIO()
    cells = ["x" + "".join(draw.choices('ab é,"\n', k=draw.choice([3, 9, 99]))) + "x" for _ in range(120)]
    csv.writer(content).writerows([("a", "b"), *zip(cells[::2], cells[1::2], strict=True)])
    stray = 'a 5" disk,its "size"\nc,d\n' * (seed % 2)
    expected = [row[1] for row in csv.reader(io.StringIO(content.getvalue() + stray, newline=""))][1:]
    assert records_in(write("a.csv", content.getvalue() + stray), column="b") == expected


def test_a_long_cell_of_several_lines_early_in_a_csv():
    cell = "\n".join(["word " * 10_000 + "end"] * 5)
    assert records_in(write("a.csv", f'text,n\n"{cell}",1\n'), column=0, header=True) == [cell]


def test_hdf5_whose_batches_omit_the_last_row():
    sources = ["w1", "w2", "w1 w2", "w3 w4", "w5 w6"]
    vocab = write_hdf5("a.hdf5", sources, sources)
    with h5py.File("a.hdf5", "a") as file:
        file["batch_l"][-1] -= 1
    data = HDF5DataModule("a.hdf5", vocab=vocab, **WHOLE)
    assert texts_of(data) == sources and sum(len(batch.index) for batch in data.train_dataloader()) == 5


IDS = [[5, 6, 7, 8], [9, 5], [6, 7, 70_000, 5, 5, 9]]
LABELS = [[-100, -100, 7, 8], [-100, -100], [6, 7, -100, 5, -100, 9]]


def with_ids(kind, **columns):
    table = pa.table(columns)
    if kind == "dataset":
        return datasets.Dataset(table)
    if kind in ("parquet", "arrow"):
        (pq.write_table if kind == "parquet" else feather.write_feather)(table, f"a.{kind}")
        return f"a.{kind}"
    return write(
        f"a.{kind}", json.dumps(table.to_pylist()) if kind == "json" else lines(map(json.dumps, table.to_pylist()))
    )


@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "arrow", "dataset"])
def test_a_column_of_ids_is_taken_as_it_is(kind):
    named = with_ids(kind, text=TEXTS, tokens=IDS)
    assert (
        ids_of(PackedDataModule(named, column="tokens", **WHOLE)) == IDS and records_in(named, column="text") == TEXTS
    )
    assert ids_of(ChunkDataModule(named, column=1, **WHOLE)) == [token for ids in IDS for token in ids]
    masks = [[1] * len(ids) + [0] * (6 - len(ids)) for ids in IDS]
    padded = with_ids(kind, input_ids=[ids + [0] * (6 - len(ids)) for ids in IDS], attention_mask=masks)
    assert ids_of(PackedDataModule(padded, **WHOLE)) == IDS


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "dataset"])
@pytest.mark.parametrize("options", [{}, {"whole": True}, {"separator": True}, None], ids=str)
def test_labels_say_which_tokens_are_scored(kind, options):
    def data(source, batch_size=2):
        cls = ChunkDataModule if options is None else PackedDataModule
        return cls(source, batch_size=batch_size, seq_len=3, **options or {}, **WHOLE)

    source = with_ids(kind, input_ids=IDS, labels=LABELS)
    batches = list(data(source).train_dataloader())
    expected = [7, 8, 7, 5, 9] + [6] * (options is None)
    assert sorted(torch.cat([batch.targets[batch.mask] for batch in batches]).tolist()) == sorted(expected)
    assert [batch.total_targets for batch in batches] == [int(batch.mask.sum()) for batch in batches]
    ranks = [list(placed(data(source, 1), rank, 2).train_dataloader()) for rank in range(2)]
    for batch, *own in zip(batches, *ranks, strict=True):
        assert torch.equal(batch.targets, torch.cat([each.targets for each in own]))
        assert {each.total_targets for each in own} == {batch.total_targets}
    feed = data(source).feed
    accumulated = feed.server("train").weighted(0, range(len(batches)), feed.placement, 9)
    assert {batch.weight for batch in accumulated} == {9 / len(expected)}
    assert data(source).summary()["train"]["batches"] == len(batches)
    data(source).export("out")
    assert all(torch.equal(a.targets, b.targets) for a, b in zip(batches, data("out").train_dataloader(), strict=True))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"labels": [[*ids[1:], -100] for ids in IDS]}, "row 1, has a label that is neither"),
        ({"labels": [IDS[0], [1], IDS[2]]}, "row 2, has `labels` of another length"),
        ({"input_ids": [[1, 2], [3, -4], [5]]}, "holds the id -4"),
    ],
)
def test_ids_and_labels_that_do_not_fit_are_refused(columns, message):
    with pytest.raises(DataError, match=f"a.jsonl.*{message}"):
        PackedDataModule(with_ids("jsonl", **{"input_ids": IDS} | columns), **WHOLE).prepare_data()
    assert ids_of(PackedDataModule(write("c.jsonl", '{"ids": [1, 2]}\n\n{"ids": [3]}\n'), **WHOLE)) == [[1, 2], [3]]
    with pytest.raises(DataError, match=r"b.jsonl, line 2, has no list of whole numbers"):
        PackedDataModule(write("b.jsonl", '{"ids": [1, 2]}\n{"ids": [1.5]}\n'), **WHOLE).prepare_data()


def test_two_columns_of_ids_are_pairs():
    vocab = write("dict.txt", lines(f"w{number} 1" for number in range(4, 10)))
    source = with_ids("parquet", input_ids=[[4, 5, 2, 1]], attention_mask=[[1, 1, 1, 0]], labels=[[6, 2, -100]])
    (batch,) = ParallelDataModule(source, vocab=vocab, **WHOLE).train_dataloader()
    assert [each.tolist() for each in (batch.source, batch.target_inputs, batch.targets)] == [
        [[4, 5, 2]],
        [[0, 6]],
        [[6, 2]],
    ]


@pytest.mark.parametrize("order", ["C", "F"])
def test_each_row_of_a_npy_file_is_a_record(order):
    np.save("a.npy", rows := np.arange(12, dtype=np.int32).reshape(3, 4).copy(order))
    data = PackedDataModule("a.npy", batch_size=1, shuffle=False, **WHOLE)
    assert [
        [steps[0][0], *(target for _, target in steps)] for steps in sequences_in(list(data.train_dataloader()))
    ] == rows.tolist()
    assert ids_of(StreamDataModule("a.npy", **WHOLE)) == list(range(12))
