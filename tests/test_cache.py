import os
import shutil
import signal
from pathlib import Path

import pytest
from support import WHOLE, fork, lines, sentences, texts_of, write

from seqfeed.datamodules import DataError, StreamDataModule
from seqfeed.datamodules.basics.cache import Cache
from seqfeed.datamodules.basics.entries import EntryWriter

TEXT = lines(sentences(2000))


def read(path="a.txt", **options):
    return texts_of(StreamDataModule(path, **WHOLE, **options))


@pytest.fixture(autouse=True)
def source(own_folder):
    write("a.txt", TEXT)


def test_the_key_is_content_and_options_but_not_the_path():
    def entries():
        return len(list(Cache().entries()))

    read()
    before = entries()
    read(batch_size=3), read(shutil.copy("a.txt", "moved.txt"))
    assert entries() == before
    assert "<unk>" in read(max_vocab=9) and entries() > before


def test_an_edit_that_keeps_size_and_mtime_is_seen(monkeypatch):
    monkeypatch.setattr("seqfeed.datamodules.basics.cache._SETTLED_NS", 0)
    write("a.txt", TEXT * 50)
    data, before = StreamDataModule("a.txt", **WHOLE), os.stat("a.txt")
    data.prepare_data()
    assert list(Path("cache/notes").iterdir())
    write("a.txt", "x" + (TEXT * 50)[1:])
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    data.prepare_data()
    assert read()[0] == texts_of(data)[0] == "x"


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: bytes(len(data)), None])
def test_any_damaged_file_is_rebuilt(damage):
    read()
    for path in sorted(Path("cache/entries").glob("*/*")):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
        assert read() == TEXT


def killed_while_writing(writing):
    def die(*_):
        writing.set()
        os.kill(os.getpid(), signal.SIGKILL)

    EntryWriter.seal = die
    read()


def read_rightly(writing):
    assert writing.wait(60) and read() == TEXT


@pytest.mark.posix
def test_four_processes_prepare_one_cache_and_one_is_killed():
    writing = fork.Event()
    processes = [fork.Process(target=job, args=[writing]) for job in [killed_while_writing] + [read_rightly] * 3]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [-signal.SIGKILL, 0, 0, 0]
    assert read(max_vocab=99) == TEXT and not list(Path("cache/building").iterdir())


@pytest.mark.posix
def test_a_full_disk_is_reported_and_leaves_nothing_behind():
    def without_room():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        with pytest.raises(DataError, match=r"Can't write to the cache.*cache_dir"):
            read()

    process = fork.Process(target=without_room)
    process.start()
    process.join(60)
    assert process.exitcode == 0 and not list(Path("cache").glob("[eb]*/*"))
    assert read() == TEXT


def test_sources_are_only_read():
    write("texts/a.txt", TEXT)
    before = os.stat("texts/a.txt").st_ctime_ns
    read("texts")
    assert os.listdir("texts") == ["a.txt"] and os.stat("texts/a.txt").st_ctime_ns == before
