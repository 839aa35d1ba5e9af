"""Data sets as they lie after a download: folders, links, archives and lists."""

import gzip
import json
import os
import random
import shutil
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import WHOLE, lines, texts_of, write

from seqfeed.datamodules import DataError, PackedDataModule, ParallelDataModule, Texts
from seqfeed.datamodules.formats import archives


def records_in(source, **options):
    return texts_of(PackedDataModule(source, **WHOLE, **options))


def table(name, *texts):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith("parquet"):
        return pq.write_table(pa.table({"text": texts}), name)
    return write(name, lines(texts if name.endswith("txt") else (json.dumps({"text": text}) for text in texts)))


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "txt"])
@pytest.mark.parametrize("given", ["set", "set/*"])
def test_files_about_the_data_are_passed_over_and_counted(kind, given):
    table(f"set/part-1.{kind}", "one"), table(f"set/part-2.{kind}", "two")
    others = ["LICENSE", "README.md", "_SUCCESS", "_committed_1", "dataset_infos.json", *["set.py"] * (kind != "txt")]
    for name in [*others, ".gitattributes", ".git/config"]:
        write(f"set/{name}", "not data")
    data = PackedDataModule(given, **WHOLE)
    summary = data.summary()
    assert texts_of(data) == ["one", "two"] and summary["train"]["left_out"] == {"files skipped": len(others)}
    assert summary["files"]["train"]["passed_over"] == [f"set/{name}" for name in others]
    assert f"read for train: set/part-1.{kind}, set/part-2.{kind}" in str(summary) and "set/README.md" in str(summary)


def test_data_whose_name_begins_like_a_licences_is_read():
    for name in "a.jsonl", "citation.jsonl", "license_plates.jsonl":
        table(f"set/{name}", name)
    assert records_in("set") == ["a.jsonl", "citation.jsonl", "license_plates.jsonl"]


def test_a_tree_of_source_code_is_all_text():
    names = ["__init__.py", "docs/README.md", "model.c", "test.py", "train.py"]
    for name in names:
        write(f"code/{name}", name)
    assert records_in("code") == names
    write("set/README.md", "top"), write("set/data/README.md", "inner"), write("set/data/a.txt", "a")
    assert records_in("set") == ["a"]


@pytest.mark.parametrize("other", ["notes.txt", "sub/b.parquet", "all.zip"])
def test_any_other_mixture_is_refused_with_a_glob_that_works(other):
    table("set/a.jsonl", "one"), table(f"set/{other}", "two")
    with pytest.raises(DataError, match=r"more than one kind.*such as set/\*\.jsonl\."):
        records_in("set")
    assert records_in("set/*.jsonl") == ["one"]


@pytest.mark.parametrize(
    "names",
    [
        ["data/train-00000-of-00001.parquet", "data/validation-00000-of-00001.parquet", "data/test-00000.parquet"],
        ["wiki.train.txt", "wiki.valid.txt", "wiki.test.txt"],
        ["train/0.jsonl", "dev/0.jsonl", "test/0.jsonl"],
    ],
)
@pytest.mark.parametrize("given", ["set", "set.zip"])
def test_a_folder_with_its_own_splits_trains_on_training_alone(names, given):
    for name, text in zip(names, "abc", strict=True):
        table(f"set/{name}", text)
    write("set/README.md", "about"), shutil.make_archive("set", "zip", base_dir="set")
    data = PackedDataModule(given, tokenizer="byte")
    assert [texts_of(data, split) for split in ("train", "val", "test")] == [["a"], ["b"], ["c"]]
    assert [Path(path).name for path in data.summary()["files"]["train"]["passed_over"]] == ["README.md"]


def test_tables_of_no_split_beside_those_of_splits_are_refused():
    for name in "train", "test", "unsupervised":
        table(f"set/{name}.parquet", name)
    with pytest.raises(DataError, match=r"unsupervised.parquet.*set/\*\*/\*train\*"):
        records_in("set")
    assert records_in("set/**/*train*") == ["train"]


def test_what_datasets_saves_to_disk():
    import datasets

    rows = datasets.Dataset.from_dict({"text": [f"row {number}" for number in range(9)]})
    rows.save_to_disk("one", num_shards=2)
    datasets.load_from_disk("one").map(lambda row: {"text": "mapped"})  # leaves its cache there
    datasets.DatasetDict(train=rows, test=rows.select([1])).save_to_disk("both")
    assert records_in("one") == records_in("both") == list(rows["text"])
    assert texts_of(PackedDataModule("both"), "test") == ["row 1"]


@pytest.mark.posix
def test_links_are_followed_once_and_a_broken_one_is_refused():
    write("set/a.txt", "a"), write("elsewhere/b.txt", "b"), write("neighbour.txt", "not asked for")
    for link, target in {"linked": "../elsewhere", "same": "../elsewhere", "self": ".", "up": ".."}.items():
        os.symlink(target, f"set/{link}")
    os.symlink("../set", "elsewhere/back"), os.symlink(".", "elsewhere/loop")
    assert records_in("set") == records_in("set/**/*.txt") == ["a", "b"]
    os.symlink("gone.txt", "set/c.txt")
    for given in "set", "set/*.txt", "set/c.txt":
        with pytest.raises(DataError, match=r"set/c.txt is a link to gone.txt"):
            records_in(given)


def test_a_uri_and_a_name_with_brackets():
    assert records_in(Path(write("my files/a[1].txt", "a")).absolute().as_uri()) == ["a"] == records_in("my files")


@pytest.mark.parametrize(
    ("pattern", "stems"),
    [("{}.{}", ["train", "train.extra"]), ("{1}/{0}.txt", ["a", "a.b", "b"]), ("{1}/{1}_{0}.{1}", ["1", "10", "2"])],
)
def test_globbed_sides_are_paired_by_name(pattern, stems):
    for stem in stems:
        write(pattern.format(stem, "de"), stem), write(pattern.format(stem, "fr"), stem)
    sides = {"source": pattern.format("*", "de"), "target": pattern.format("*", "fr")}
    data = ParallelDataModule(sides, **WHOLE)
    assert texts_of(data) == texts_of(data, side=1) and sorted(texts_of(data)) == stems
    os.rename(pattern.format(stems[0], "fr"), pattern.format("other", "fr"))
    with pytest.raises(DataError, match="can't be paired by their names"):
        ParallelDataModule(sides, **WHOLE).prepare_data()


@pytest.mark.parametrize(
    "paths", [["data/wiki_00", "data/wiki_01"], ["wiki_00", "wiki_01"], ["real", "reel", "rael"], ["my data/a b"]]
)
def test_a_list_of_mistyped_paths_is_never_text(paths):
    write("real", "a"), write("my data/a", "a")
    with pytest.raises(DataError, match=r"doesn't exist.*Texts"):
        records_in(paths)
    assert records_in(Texts(paths)) == paths and records_in(["emma", "olivia", "and/or so on"])[0] == "emma"


MEMBERS = ["a.txt", "a/b.txt.gz", "a-b/c.txt", "B.txt", ".hidden", "README.md", "__MACOSX/._a.txt", "empty.txt"]


def archived(name, paths):
    """In another order than that of the names."""
    paths = random.Random(0).sample(paths, len(paths))
    if name.endswith("zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in paths:
                archive.write(path)
    else:
        with tarfile.open(name, "w:" + {"tar": "", "tgz": "gz"}.get(last := name.rpartition(".")[2], last)) as archive:
            for path in paths:
                archive.add(f"./{path}")
    return name


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz", "a.tar.bz2", "a.tar.xz"])
def test_an_archive_is_read_like_its_folder_and_nothing_is_unpacked(name, monkeypatch):
    monkeypatch.setattr(archives, "_HELD_BYTES", 2500)
    for member in MEMBERS:
        content = b"" if "empty" in member else f"{member}\n".encode() * 300
        write(f"set/{member}", gzip.compress(content) if member.endswith("gz") else content)
    expected = records_in("set", cache_dir="other")
    assert records_in(archived(name, [f"set/{member}" for member in MEMBERS])) == expected
    assert not [path for path in Path("cache").rglob("*") if path.is_file() and b"a.txt\na.txt" in path.read_bytes()]
    assert records_in(f"{'zip' if 'zip' in name else 'tar'}://set/*/c.txt::{name}") == ["a-b/c.txt"] * 300
    content = Path(name).read_bytes()
    with pytest.raises(DataError, match=r"can't be read as a (zip|tar) archive.*whole copy"):
        records_in(write(name, content[: 512 * 9 if name.endswith("tar") else len(content) * 2 // 3]))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_tables_and_pairs_in_archives(name, kind):
    for number in range(3):
        table(f"set/{number}.{kind}", f"text {number}")
    assert records_in(archived(name, [f"set/{n}.{kind}" for n in range(3)])) == ["text 0", "text 1", "text 2"]
    archived(name, [write("a.de", "eins\nzwei\n"), write("a.en", "one\ntwo\n")])
    scheme = "zip" if "zip" in name else "tar"
    data = ParallelDataModule({"source": f"{scheme}://a.de::{name}", "target": f"{scheme}://a.en::{name}"}, **WHOLE)
    assert (texts_of(data), texts_of(data, side=1)) == (["eins", "zwei"], ["one", "two"])


def test_an_error_in_an_archive_names_the_member():
    with pytest.raises(DataError, match=r"a.zip/b.jsonl, line 2, is not JSON"):
        records_in(archived("a.zip", [write("b.jsonl", '{"text": "a"}\n{"text\n')]))


@pytest.mark.posix
def test_links_in_a_tar_are_followed():
    write("set/a.txt", "a"), os.link("set/a.txt", "set/hard.txt"), os.symlink("a.txt", "set/soft.txt")
    assert records_in(archived("a.tar", ["set/a.txt", "set/hard.txt", "set/soft.txt"])) == ["a"] * 3
    with pytest.raises(DataError, match=r"set/soft.txt is neither"):
        records_in(archived("a.tar", ["set/soft.txt"]))
