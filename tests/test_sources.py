import bz2
import csv
import gzip
import io
import json
import lzma
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import WHOLE, ids_of, lines, texts_of, write

from seqfeed.datamodules import (
    ChunkDataModule,
    DataError,
    PackedDataModule,
    ParallelDataModule,
    StreamDataModule,
    Texts,
)

PAIRS = [("Größe zählt", '"Size" counts, it seems'), ('er sagte "ja', "he said; yes"), ("café", "007")]
TEXT = lines(source for source, _ in PAIRS)
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
VARIETIES = {
    "clean": lambda text: text,
    "byte order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": lambda text: text.removesuffix("\n"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "no-break spaces": lambda text: text.replace("e z", "e\xa0z"),
}
varieties = pytest.mark.parametrize("saved", VARIETIES.values(), ids=VARIETIES)


def table(kind, rows=PAIRS, delimiter=","):
    if kind == "jsonl":
        return lines(json.dumps({"de": de, "en": en}, ensure_ascii=False) for de, en in rows)
    if kind == "tsv":
        return lines(map("\t".join, [("de", "en"), *rows]))
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([("de", "en"), *rows])
    return text.getvalue()


def pairs_in(source, **options):
    data = ParallelDataModule(source, **WHOLE, **options)
    return list(zip(texts_of(data), texts_of(data, side=1), strict=True))


def text_in(source, **options):
    return texts_of(StreamDataModule(source, **WHOLE, **options))


@varieties
def test_plain_text_as_people_save_it(saved):
    assert text_in(write("a.TXT", saved(TEXT))) == TEXT


@varieties
def test_each_side_of_a_parallel_corpus_as_people_save_it(saved):
    clean, varied = write("clean.txt", TEXT), write("varied.txt", saved(TEXT))
    expected = [(source, source) for source, _ in PAIRS]
    assert pairs_in({"source": clean, "target": varied}) == pairs_in({"source": varied, "target": clean}) == expected


@varieties
@pytest.mark.parametrize("kind", ["tsv", "csv", "jsonl"])
def test_tables_as_people_save_them(kind, saved):
    content = table(kind, [PAIRS[0], ("", ""), *PAIRS[1:]]).replace("\n", "\n\n", 1)
    assert pairs_in(write(f"a.{kind.upper()}", saved(content)), columns=("de", "en")) == PAIRS


def test_parquet_and_datasets_by_name_or_number():
    import datasets

    rows = [{"id": n, "translation": {"de": de, "en": en}} for n, (de, en) in enumerate(PAIRS)]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    for source in "a.parquet", datasets.Dataset.from_list(rows):
        assert (
            pairs_in(source, columns=("translation.de", "translation.en")) == pairs_in(source, columns=(1, 2)) == PAIRS
        )
    assert text_in(datasets.Dataset.from_list(rows).select([2]), column=1) == "café\n"


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_and_cut_ones_refused(suffix):
    packed = COMPRESSORS[suffix](table("tsv").encode())
    assert pairs_in(write(f"a.tsv.{suffix.upper()}", packed), header=True) == PAIRS
    with pytest.raises(DataError, match=f"b.tsv.{suffix} can't be read"):
        pairs_in(write(f"b.tsv.{suffix}", packed[:-9]), header=True)


def test_folders_and_globs_are_sorted_and_lists_keep_their_order():
    for name in "c", "a", "sub/b", ".hidden":
        write(f"texts/{name}.txt", name)
    assert text_in("texts") == "a\nc\nsub/b\n"
    assert text_in("texts/*.txt") == "a\nc\n"
    assert text_in(["texts/c.txt", Path("texts/a.txt")]) == "c\na\n"


def test_a_list_of_strings_is_text_but_a_mistyped_path_is_not():
    assert text_in(["one line", "another"]) == "one line\nanother\n"
    assert text_in(Texts(["a.txt", "b.txt"])) == "a.txt\nb.txt\n"
    with pytest.raises(DataError, match=r"b.txt doesn't exist"):
        text_in([write("a.txt", "a"), "b.txt"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_option(encoding):
    path = write("a.txt", f"plain\n{TEXT}".encode(encoding))
    with pytest.raises(DataError, match=r"a.txt is not valid utf-8 at line \d, byte \d+.*`encoding`"):
        text_in(path)
    assert text_in(path, encoding=encoding) == f"plain\n{TEXT}"


@pytest.mark.parametrize(
    ("name", "content", "options", "message", "remedy"),
    [
        ("a.csv", table("csv", delimiter=";"), {"header": True}, "delimiter=';'", {"delimiter": ";"}),
        ("a.csv", "My phrases\n" + table("csv"), {"header": True}, "skip_rows=1", {"skip_rows": 1}),
        ("a.csv", "My phrases,\n" + table("csv"), {"columns": ("de", "en")}, "skip_rows=1", {"skip_rows": 1}),
        ("a.tsv", table("tsv"), {"columns": (0, 1)}, r"\['de', 'en'\].*header", {"header": True}),
        (
            "a.tsv",
            table("tsv"),
            {"columns": ("de", "fr")},
            r"no column 'fr'.*\['de', 'en'\]",
            {"columns": ("de", "en")},
        ),
    ],
)
def test_an_ambiguous_table_is_refused_with_a_remedy_that_works(name, content, options, message, remedy):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        pairs_in(write(name, content), **options)
    assert pairs_in(name, **options | remedy) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'de,en\na,"b\nc,d\n', "line 2.*quotation"),
        ("a.tsv", "de\ten\na\tb\tc\n", "line 2, has 3 columns"),
        ("a.jsonl", '{"de": "a", "en": "b"}\n{"de": "c"}\n', "line 2, has no 'en'"),
        ("a.jsonl", '{"de": "a", "en": "b"}\n{"de": \n', "line 2, is not JSON Lines"),
        ("a.parquet", "PAR1", "can't be read as Parquet"),
        ("a.xlsx", "PK", "export it"),
    ],
)
def test_a_broken_table_is_named_with_its_place(name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        pairs_in(write(name, content), columns=("de", "en"))


def test_a_cell_with_line_ends_is_one_record():
    data = PackedDataModule(write("a.csv", 'text\n"a\r\nb"\nc\n'), column="text", tokenizer="char", **WHOLE)
    assert texts_of(data) == ["a\nb", "c"]


def test_ready_made_ids_stay_in_place():
    ids = np.arange(200_000, dtype=np.uint16) % 500
    ids.tofile("a.bin")
    np.save("a.npy", ids.astype(np.int32))
    for data in ChunkDataModule("a.bin", dtype="uint16", **WHOLE), ChunkDataModule("a.npy", **WHOLE):
        assert ids_of(data) == ids.tolist() and data.vocab_size == 500
    assert sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file()) < 10_000
    with pytest.raises(DataError, match=r"a.bin.*`dtype`"):
        ChunkDataModule("a.bin").prepare_data()
    with pytest.raises(DataError, match=r"a.npy holds the id 499"):
        ChunkDataModule("a.npy", num_ids=100).prepare_data()
