"""Addresses, against servers on loopback."""

import gzip
import hashlib
import io
import multiprocessing
import os
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from support import WHOLE, texts_of, write

from seqfeed.cli import main
from seqfeed.datamodules import DataError, StreamDataModule
from seqfeed.datamodules.formats import named, remote
from seqfeed.datamodules.toolkit import redact

TEXT = "some words\non two lines\n" * 50
TREE = ["a.txt", "a/b.txt", "a-b/c.txt", "B.txt", ".git/x.txt", "a/.d.txt", "Thumbs.db", "README.md"]


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        self.content = self.server.files.get(self.path.partition("?")[0])
        self.send_response(self.server.status or (404 if self.content is None else 200))
        self.send_header("Content-Length", str(len(self.content or b"")))
        if self.server.vouches and self.content:
            self.send_header("ETag", hashlib.sha256(self.content).hexdigest())
        for header in self.server.headers.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.server.transfers += 1
        self.wfile.write((self.content or b"")[: self.server.cut])
        self.server.cut = None if self.server.recovers else self.server.cut

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={"/a.txt": TEXT.encode()}, cut=None, vouches=False, transfers=0)
        vars(server).update(asked=[], status=None, headers={}, recovers=False)
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def text_at(address):
    return texts_of(StreamDataModule(address, **WHOLE))


@pytest.mark.parametrize("vouches", [False, True])
def test_http_is_never_stale(server, vouches):
    server.vouches, server.files["/a.txt.gz"] = vouches, gzip.compress(b"packed")
    assert text_at(f"http://{server.host}/a.txt.gz?version=1") == "packed\n"
    assert text_at(f"http://{server.host}/a.txt") == text_at(f"http://{server.host}/a.txt") == TEXT
    assert server.transfers == (2 if vouches else 3)
    server.files["/a.txt"] = TEXT.upper().encode()
    assert text_at(f"http://{server.host}/a.txt") == TEXT.upper()


@pytest.mark.parametrize("vouches", [False, True])
def test_a_cut_off_download_is_never_taken_as_whole(server, vouches):
    server.vouches, server.cut = vouches, 100
    with pytest.raises(DataError, match=r"a.txt couldn't be downloaded whole"):
        text_at(f"http://{server.host}/a.txt")
    server.cut = None
    assert text_at(f"http://{server.host}/a.txt") == TEXT


def test_credentials_reach_no_log_cache_or_checkpoint(server, capfd):
    options = ["--config=word_lm", "--trainer.max_steps=1", "--data.batch_size=2", "--model.hidden_size=8"]
    main(["fit", *options, f"--data.train=http://me:hunter2@{server.host}/a.txt?token=hunter2"])
    with pytest.raises(SystemExit, match=r"b.txt wasn't found") as failure:
        main(["fit", *options, f"--data.train=http://me:hunter2@{server.host}/b.txt?token=hunter2"])
    assert "hunter2" not in f"{failure.value} {capfd.readouterr()}"
    written = {path.name: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert {"last.ckpt", "config.yaml", "seqfeed-entry.json"} <= written.keys()
    assert not [name for name, content in written.items() if b"hunter2" in content]


def test_s3_files_folders_and_globs(monkeypatch):
    from moto.server import ThreadedMotoServer

    stand_in = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    stand_in.start()
    settings = {"ENDPOINT_URL": "http://{}:{}".format(*stand_in.get_host_and_port()), "EC2_METADATA_DISABLED": "true"}
    for name, value in (settings | {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    try:
        store = fsspec.filesystem("s3", skip_instance_cache=True)
        store.mkdir("bucket")
        store.pipe({"bucket/texts/2.txt": b"two", "bucket/texts/1.txt": b"one"})
        assert text_at("s3://key:secret@bucket/texts/2.txt") == "two\n"
        assert text_at("s3://bucket/texts") == text_at("s3://bucket/texts/*.txt") == "one\ntwo\n"
        store.pipe({"bucket/a[1].txt": b"literal", "bucket/a1.txt": b"other", "bucket/texts/": b""})
        assert (
            text_at("s3://key:se/cret@bucket/a[1].txt") == "literal\n" and text_at("s3://bucket/texts") == "one\ntwo\n"
        )
        for name in TREE:
            write(f"tree/{name}", name), store.pipe(f"bucket/tree/{name}", name.encode())
        for place in "tree", "tree/", "tree/*", "tree/a*", "tree/**/*.txt", "tree/*/?.txt":
            assert text_at(f"s3://bucket/{place}") == text_at(place)
        with pytest.raises(DataError) as failure:
            text_at("s3://key:se/cret@bucket/missing.txt")
        assert "cret" not in str(failure.value) and "bucket/missing.txt wasn't found" in str(failure.value)
    finally:
        stand_in.stop()


def test_a_named_corpus_is_checked_and_downloaded_once(server, monkeypatch):
    monkeypatch.setattr(named, "HOST", f"http://{server.host}")
    hashes = {"train": {"a.txt": hashlib.sha256(TEXT.encode()).hexdigest()}}
    monkeypatch.setitem(named.STANDARD, "mine", named.Standard("at", hashes))
    for content in None, b"something else":
        server.files["/at/a.txt"] = content
        with pytest.raises(DataError, match=r"Put a.txt from .* into .*corpora/mine"):
            text_at("corpus:mine")
    server.files["/at/a.txt"], server.transfers = TEXT.encode(), 0
    assert text_at("corpus:mine") == text_at("corpus:mine") == TEXT and server.transfers == 1
    write("cache/corpora/mine/a.txt", "edited")
    with pytest.raises(DataError, match="SHA-256 differs"):
        text_at("corpus:mine")


def test_a_dropped_connection_is_tried_again(server):
    server.cut, server.recovers = 100, True
    assert text_at(f"http://{server.host}/a.txt") == TEXT and server.transfers == 2


@pytest.mark.parametrize("vouches", [False, True])
def test_a_warm_cache_serves_when_the_server_is_down_and_says_so(server, vouches):
    server.vouches = vouches
    text_at(address := f"http://{server.host}/a.txt")
    server.shutdown(), server.server_close()
    with pytest.warns(UserWarning, match=r"copy in the cache.*a.txt"):
        assert text_at(address) == TEXT


@pytest.mark.parametrize(("status", "cause"), [(403, "may not be downloaded.*403.*credentials"), (503, "503.*again")])
def test_a_refusal_is_reported_as_what_it_is(server, status, cause):
    server.status = status
    with pytest.raises(DataError, match=cause):
        text_at(f"http://{server.host}/a.txt")


def test_a_signed_address_is_sent_as_it_is_spelled(server):
    server.files["/a%2Fb%20c.txt"] = b"signed"
    assert text_at(f"http://{server.host}/a%2Fb c.txt?key=x%2Fy%3D") == "signed\n"
    assert set(server.asked) == {"/a%2Fb%20c.txt?key=x%2Fy%3D"}


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_a_file_that_is_sent_with_a_content_encoding(server, name):
    server.headers, server.files[f"/{name}"] = {"Content-Encoding": "gzip"}, gzip.compress(TEXT.encode())
    assert text_at(f"http://{server.host}/{name}") == TEXT


def test_a_remote_archive(server):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "one"), archive.writestr("b.txt", "two")
    server.files["/a.zip"] = content.getvalue()
    assert text_at(f"http://{server.host}/a.zip") == "one\ntwo\n"
    assert text_at(f"zip://b.txt::http://{server.host}/a.zip") == "two\n"


@pytest.mark.posix
def test_the_ranks_of_one_job_download_once_from_a_server_that_vouches_for_nothing(server):
    def other_rank():
        os.environ["LOCAL_RANK"] = "1"
        assert text_at(address) == TEXT

    text_at(address := f"http://{server.host}/a.txt")
    ranks = [multiprocessing.get_context("fork").Process(target=other_rank) for _ in range(2)]
    for rank in ranks:
        rank.start(), rank.join(60)
    assert [rank.exitcode for rank in ranks] == [0, 0] and server.transfers == 1


class OnAHost(LocalFileSystem):
    """Like sftp, whose paths lack the host, and whose files have only a size and a time."""

    protocol, opened = "onahost", []

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(os.path.abspath(str(path).removeprefix("onahost://me@host:22/")))

    def _open(self, path, *given, **options):
        self.opened.append(path)
        return super()._open(path, *given, **options)


def test_a_folder_on_a_host_without_etags_is_downloaded_once_and_never_stale():
    def saved(content, age):
        os.utime(write("texts/a.txt", content), (time.time() - age,) * 2)

    fsspec.register_implementation("onahost", OnAHost, clobber=True)
    saved("one", 100)
    assert text_at(address := "onahost://me@host:22/texts") == text_at(address) == "one\n" and len(OnAHost.opened) == 1
    for content in "two", "six":
        saved(content, 0)
        assert text_at(address) == f"{content}\n"


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("s3://KEY:se/cret@bucket/x", "s3://bucket/x"),
        ("https://me:p@ss@host/x?TOKEN", "https://host/x"),
        ("https://TOKEN@host:8080/a@b", "https://host:8080/a@b"),
        ("gs://bucket/x?sEcReT123", "gs://bucket/x"),
        ("zip://a.txt::ftp://me:secret@host/a.zip", "zip://a.txt::ftp://host/a.zip"),
        ("abfs://container@account.dfs.core.windows.net/x?sig=a", "abfs://container@account.dfs.core.windows.net/x"),
        ("hf://datasets/me/set@v1/part-?.txt", None),
        ("https://host:8080/a@b", None),
    ],
)
def test_what_is_shown_of_an_address(address, shown):
    assert redact(f"At {address} it failed") == f"At {shown or address} it failed"
