"""Work is kept shard by shard, and no result depends on how the text was parted or who tokenized it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from pretrained import odd_texts, small_bpe
from support import WHOLE, epoch_of, fork, ids_of, lines, sentences, texts_of, write

from seqfeed.datamodules import ChunkDataModule, DataError, PackedDataModule, ParallelDataModule, StreamDataModule
from seqfeed.datamodules.basics import spread
from seqfeed.datamodules.basics.cache import Cache
from seqfeed.datamodules.corpus import jobs
from seqfeed.datamodules.corpus.from_text import TextJob

TEXTS = [" ".join(text.split()) or "blank" for text in odd_texts(0, 400)]


def cut_small(monkeypatch):
    for module in "cutting", "parquet":
        monkeypatch.setattr(f"seqfeed.datamodules.formats.{module}.SMALLEST_PART", 1500)
    monkeypatch.setattr("seqfeed.datamodules.formats.cutting._WINDOW", 1200)
    monkeypatch.setattr("seqfeed.datamodules.formats.files._NOTED_SIZE", 0)
    monkeypatch.setattr(jobs, "_GROUP_BYTES", 1)


@pytest.fixture
def small_shards(monkeypatch):
    cut_small(monkeypatch)


@pytest.fixture
def tokenized(monkeypatch):
    """The sources of each job that reads text."""
    seen, build = [], TextJob.build
    monkeypatch.setattr(TextJob, "build", lambda job, writer: seen.append(job.sources) or build(job, writer))
    return seen


@pytest.fixture
def bpe():
    small_bpe(["</s>"]).save("bpe.json")
    return "bpe.json"


def outcome(data):
    served = [epoch_of(loader) for loader in (data.train_dataloader(), data.val_dataloader())]
    references = [getattr(batch, "references", None) for batch in data.val_dataloader()]
    return (
        served,
        references,
        data.summary() | {"files": None},
        [each.state_dict() for each in data.tokenizers],
        data.part("train").fingerprint,
    )


def shard_count(data):
    return len(data.part("train").corpora[0].ids._extents)


def saved(name, texts=TEXTS):
    if name.endswith("parquet"):
        pq.write_table(pa.table({"a": texts, "b": texts[::-1]}), name, row_group_size=20)
        return name
    rows = list(zip(texts, texts[::-1], strict=True))
    content = {
        "txt": lines(texts),
        "crlf": "\ufeff" + "\r\n".join(texts),
        "jsonl": lines(json.dumps({"a": a, "b": b}) for a, b in rows),
        "tsv": lines(["a\tb", *map("\t".join, rows)]),
    }
    return write(name, content[name.partition(".")[2]])


@pytest.mark.parametrize("tokenizer", ["char", "byte", "word", "bpe", "bpe.json"])
@pytest.mark.parametrize("name", ["a.txt", "a.crlf", "a.jsonl", "a.tsv", "a.parquet"])
@pytest.mark.parametrize("cls", [ChunkDataModule, PackedDataModule, ParallelDataModule])
def test_cutting_a_file_into_shards_changes_nothing(cls, name, tokenizer, bpe, monkeypatch):
    is_table, given = name not in ("a.txt", "a.crlf"), saved(name)
    options = {"tokenizer": tokenizer, "max_vocab": 300 if tokenizer == "bpe" else None}
    if cls is ParallelDataModule:
        given = given if is_table else {"source": given, "target": write("b.txt", lines(sentences(400)) + "\n\n")}
        options |= {"columns": ("a", "b") if is_table else None}
    else:
        options |= {"column": "a" if is_table else None, "seq_len": 40}
    whole = outcome(cls(given, **options))
    cut_small(monkeypatch)
    data = cls(given, cache_dir="other", **options)
    assert outcome(data) == whole and shard_count(data) > 4


@pytest.mark.parametrize("cls", [StreamDataModule, PackedDataModule])
def test_seven_files_with_any_number_of_workers_are_one_text(cls, small_shards):
    for number in range(7):
        write(f"files/{number}.txt", lines(TEXTS[number * 50 :][: 50 * (number != 3)]))
    expected = outcome(cls(write("a.txt", lines(TEXTS[:150] + TEXTS[200:350])), min_count=2))
    for workers in 1, 2, 3:
        assert outcome(cls("files", min_count=2, workers=workers, cache_dir=f"cache{workers}")) == expected


def test_blank_lines_that_end_files_of_one_side_pair_with_nothing():
    for number, surplus in enumerate([(2, 0), (0, 0), (1, 3)]):
        for side in 0, 1:
            write(f"{side}/{number}.txt", lines(sentences(30, f"{number}{side}")) + "\n" * surplus[side])
    clean = [[*(text for number in range(3) for text in sentences(30, f"{number}{side}")), ""] for side in (0, 1)]
    ours, theirs = (
        ParallelDataModule({"source": "0", "target": "1"}),
        ParallelDataModule(list(zip(*clean, strict=True))),
    )
    assert outcome(ours)[:4] == outcome(theirs)[:4]


def test_only_new_text_is_tokenized(small_shards, tokenized, bpe):
    for number in range(3):
        write(f"files/{number}.txt", lines(TEXTS[number::3]))
    before, first = ids_of(PackedDataModule("files", tokenizer=bpe, **WHOLE)), len(tokenized)
    write("files/new.txt", "a new file\n")
    with open("files/2.txt", "a") as file:
        file.write("one more line\n")
    data = PackedDataModule("files", tokenizer=bpe, **WHOLE)
    assert ids_of(data)[:-2] == before and texts_of(data)[-2:] == ["one more line", "a new file"]
    assert first > 9 and len(tokenized) == first + 2


def test_other_options_and_kinds_of_batch_tokenize_nothing_again(tokenized, bpe):
    options = {"train": saved("a.jsonl"), "column": "a", "tokenizer": bpe}
    for data in [
        PackedDataModule(**options, **WHOLE),
        PackedDataModule(**options, split=(0.5, 0.5, 0), split_seed=4, separator=True, seq_len=9, whole=True),
        ChunkDataModule(**options, shuffle_split=True, seq_len=5),
        StreamDataModule(**options),
    ]:
        assert epoch_of(data.train_dataloader())
    assert len(tokenized) == 1


def test_white_space_alone_is_an_empty_record_but_a_document(bpe):
    path = write("a.jsonl", lines(json.dumps({"a": text, "b": 1}) for text in ["a", "  "]))
    for _ in range(2):
        assert texts_of(PackedDataModule(path, column="a", tokenizer=bpe, **WHOLE)) == ["a", ""]
        assert texts_of(StreamDataModule(path, column="a", tokenizer=bpe, **WHOLE)) == "a  "


@pytest.mark.posix
def test_a_killed_preparation_goes_on_where_it_stopped(small_shards, tokenized, bpe):
    def killed_at_the_fifth_shard():
        build = TextJob.build
        TextJob.build = lambda *given: os.kill(os.getpid(), signal.SIGKILL) if len(tokenized) == 4 else build(*given)
        PackedDataModule("a.txt", tokenizer=bpe, workers=1).prepare_data()

    saved("a.txt")
    process = fork.Process(target=killed_at_the_fifth_shard)
    process.start(), process.join(60)
    data = PackedDataModule("a.txt", tokenizer=bpe, **WHOLE)
    assert process.exitcode == -signal.SIGKILL and texts_of(data) == [text.replace("</s>", "") for text in TEXTS]
    assert len(tokenized) == shard_count(data) - 4


@pytest.mark.posix
@pytest.mark.parametrize("own_locks", [False, True], ids=["shared locks", "locks local to each node"])
def test_nodes_that_share_a_cache_share_the_work(own_locks, small_shards, tokenized):
    def node(number):
        def in_step(*given):
            if not tokenized:
                both_at_work.wait(30)
            return build(*given)

        if own_locks:
            Cache._lock = lambda cache, key: FileLock(f"lock-{number}-{key}")
        build, TextJob.build = TextJob.build, in_step
        data = PackedDataModule("a.txt", workers=1, **WHOLE)
        results.put((ids_of(data), len(tokenized), shard_count(data)))

    saved("a.txt")
    both_at_work, results = fork.Barrier(2), fork.Queue()
    for number in range(2):
        fork.Process(target=node, args=[number]).start()
    ids, counts, (shards, _) = zip(results.get(timeout=60), results.get(timeout=60), strict=True)
    assert ids[0] == ids[1] == ids_of(PackedDataModule("a.txt", cache_dir="alone", **WHOLE))
    assert min(counts) > 0 and (own_locks or sum(counts) == shards)
    assert all(entry.is_intact() for entry in Cache().entries()) and not os.listdir("cache/building")


@pytest.mark.posix
@pytest.mark.parametrize("make", [ThreadPoolExecutor, lambda count: ProcessPoolExecutor(count, fork)])
@pytest.mark.parametrize("tokenizer", ["word", "bpe.json"])
def test_any_executor_gives_the_same_and_reports_a_bad_record(make, tokenizer, small_shards, bpe):
    options = {"train": saved("a.jsonl"), "column": "a", "tokenizer": tokenizer}
    expected = outcome(PackedDataModule(**options, cache_dir="alone"))
    with make(2) as executor:
        data = PackedDataModule(**options, executor=executor)
        assert outcome(data) == expected and "executor" not in data.hparams
        write("a.jsonl", Path("a.jsonl").read_text() + '{"a": "unfinished\n')
        with pytest.raises(DataError, match=r"a.jsonl, line 401, is not JSON"):
            data.prepare_data()


@pytest.mark.parametrize(
    ("name", "ending", "message"),
    [("a.txt", b"\xff", "line 401, byte {:,}"), ("a.tsv", b"x\ty\tz", "line 402, has 3 columns")],
)
def test_an_error_in_a_later_shard_names_the_files_own_line(name, ending, message, small_shards):
    content = Path(saved(name)).read_bytes()
    with pytest.raises(DataError, match=message.format(len(content))):
        PackedDataModule(write(name, content + ending), column="a" if "tsv" in name else None).prepare_data()


def test_processes_are_used_for_much_text_and_need_no_main_guard():
    script = """
from seqfeed.datamodules import PackedDataModule
from seqfeed.datamodules.basics import workers
from seqfeed.datamodules.corpus import from_text, jobs
workers._BYTES_WORTH_PROCESSES = jobs._GROUP_BYTES = 1
from_text.TextJob.build = None  # so only another process can do it
print("started", PackedDataModule("*.txt", workers=2, split=(1, 0, 0), tokenizer="byte").summary()["train"]["records"])
"""
    write("a.txt", "a\n"), write("b.txt", "b\nc\n")
    done = subprocess.run([sys.executable, write("script.py", script)], capture_output=True, text=True)
    assert done.stdout == "started 3\n", done.stderr


@pytest.mark.posix
@pytest.mark.parametrize("cls", [ChunkDataModule, PackedDataModule])
def test_more_shards_than_open_files_or_maps_are_all_served(cls, monkeypatch):
    def with_few_files():
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 30,) * 2)
        data = cls("files", cache_dir="other", **options)
        assert outcome(data) == expected and shard_count(data) == 100
        assert len(data.part("train").corpora[0].ids._maps.arrays) <= 2 * 8

    for number in range(100):
        write(f"files/{number:03}.txt", lines(sentences(9, number)))
    expected = outcome(cls("files", **(options := {"tokenizer": "byte", "seq_len": 7})))
    monkeypatch.setattr(jobs, "_GROUP_BYTES", 1)
    monkeypatch.setattr(spread, "_MOST_MAPS", 8)
    process = fork.Process(target=with_few_files)
    process.start(), process.join(60)
    assert process.exitcode == 0


def test_an_added_file_is_read_when_the_same_object_is_set_up_again():
    write("files/a.txt", "one\n")
    data = PackedDataModule("files", **WHOLE)
    assert texts_of(data) == ["one"]
    write("files/b.txt", "two\n")
    data.setup("fit")
    assert texts_of(data) == ["one", "two"]


@pytest.mark.parametrize("cls", [ChunkDataModule, PackedDataModule])
def test_a_cache_that_is_cleared_during_a_loop_is_rebuilt(cls, small_shards):
    expected = outcome(cls(saved("a.txt"), batch_size=2, cache_dir="other"))
    data = cls("a.txt", batch_size=2)
    list(islice(data.preview("train"), 1))
    data.part("train").corpora[0].ids.unmap()
    shutil.rmtree("cache")
    assert outcome(data) == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_parts_of_a_file_that_has_settled_are_noted(name, small_shards, monkeypatch):
    monkeypatch.setattr("seqfeed.datamodules.basics.cache._SETTLED_NS", 0)
    expected = outcome(PackedDataModule(saved(name), column="a"))
    monkeypatch.delattr("seqfeed.datamodules.formats.files.hash_file")
    assert outcome(PackedDataModule(name, column="a")) == expected


def test_words_are_counted_and_looked_up_alike_in_many_small_shards(monkeypatch):
    for number in range(70):
        write(f"files/{number:02}.txt", lines(f"w{number}x{word} all" for word in range(12)))
    expected = outcome(PackedDataModule("files", **(options := {"max_vocab": 800})))
    cut_small(monkeypatch)
    monkeypatch.setattr("seqfeed.datamodules.tokenizing.tallies._FEWEST_MERGED", 50)
    assert outcome(PackedDataModule("files", **options, cache_dir="other")) == expected


@pytest.mark.parametrize("cls", [ChunkDataModule, PackedDataModule])
def test_each_splits_figures_are_those_of_its_ids(cls, bpe):
    path = write(
        "a.jsonl", lines(json.dumps({"a": f"{text} </s> x" * (n % 3)}) for n, text in enumerate(sentences(300)))
    )
    for options in {"tokenizer": bpe}, {"tokenizer": "word", "max_vocab": 9}:
        data = cls(path, split=(0.6, 0.2, 0.2), **options)
        spelled = 0
        for split in "train", "val", "test":
            ids, figures = ids_of(data, split), data.summary()[split]
            flat = [token for record in ids for token in record[1:]] if cls is PackedDataModule else ids
            assert figures["tokens"] == len(flat)
            assert figures["unknown_rate"] == flat.count(data.tokenizer.unk_id) / len(flat)
            assert figures["special_tokens"] <= flat.count(data.tokenizer.eos_id)
            spelled += figures["special_tokens"]
        assert spelled == (300 if options["tokenizer"] == bpe else 0)
