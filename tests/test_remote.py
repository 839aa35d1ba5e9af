"""Addresses, against servers on loopback."""

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import WHOLE, texts_of, write

from seqfeed.cli import main
from seqfeed.datamodules import DataError, StreamDataModule
from seqfeed.datamodules.formats import named

TEXT = "some words\non two lines\n" * 50


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.content = self.server.files.get(self.path.partition("?")[0])
        self.send_response(404 if self.content is None else 200)
        self.send_header("Content-Length", str(len(self.content or b"")))
        if self.server.vouches and self.content:
            self.send_header("ETag", hashlib.sha256(self.content).hexdigest())
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.server.transfers += 1
        self.wfile.write((self.content or b"")[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={"/a.txt": TEXT.encode()}, cut=None, vouches=False, transfers=0)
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
    import fsspec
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
