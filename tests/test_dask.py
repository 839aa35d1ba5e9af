"""A real Dask scheduler and two workers, on loopback."""

import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from distributed import Client
from support import ids_of, lines, sentences, write

from seqfeed.datamodules import DataError, PackedDataModule
from seqfeed.datamodules.corpus import jobs

DASK = [sys.executable, "-m", "dask"]


def free_address():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path):
    address, own = free_address(), ["--no-dashboard", "--host", "127.0.0.1"]
    scheduler = [*DASK, "scheduler", "--port", address.rpartition(":")[2], "--dashboard-address", "127.0.0.1:0", *own]
    worker = [*DASK, "worker", address, "--no-nanny", "--nthreads", "1", "--dashboard-address", "127.0.0.1:0", *own]
    with (tmp_path / "log").open("w") as log:
        processes = [subprocess.Popen(each, stdout=log, stderr=log, cwd="/") for each in (scheduler, worker, worker)]
        try:
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=60)
            yield address
        finally:
            for process in processes:
                process.kill()
                process.wait()


def kill_a_worker_in_mid_work(killed):
    """An unfinished shard's folder has its builder's process id in its name."""
    deadline = time.monotonic() + 60
    while not killed and time.monotonic() < deadline:
        for scratch in Path("cache/building").glob("*"):
            if not killed and (process := int(scratch.name.split(".")[2])) != os.getpid():
                os.kill(process, 9)
                killed.append(process)


@pytest.mark.posix
def test_a_cluster_that_loses_a_worker_gives_the_ids_of_one_process(cluster, monkeypatch):
    monkeypatch.setattr(jobs, "_GROUP_BYTES", 1)
    for number in range(12):
        write(f"files/{number:02}.txt", lines(sentences(4000, number)))
    killer = threading.Thread(target=kill_a_worker_in_mid_work, args=[killed := []])
    killer.start()
    data, alone = PackedDataModule("files", executor=cluster), PackedDataModule("files", workers=1, cache_dir="alone")
    assert [ids_of(data, split) for split in ("train", "val")] == [ids_of(alone, split) for split in ("train", "val")]
    killer.join()
    assert killed and data.tokenizer.state_dict() == alone.tokenizer.state_dict()

    write("files/bad.txt", b"fine\n\xff\n")
    with pytest.raises(DataError, match=r"files/bad.txt is not valid utf-8 at line 2"):
        PackedDataModule("files", executor=cluster).prepare_data()


def test_a_scheduler_is_asked_only_when_there_is_work(monkeypatch):
    import dask

    path, address = write("a.txt", lines(sentences(50))), free_address()
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}), pytest.raises(DataError, match="No Dask sch"):
        PackedDataModule(path, executor=address).prepare_data()
    assert ids_of(PackedDataModule(path)) == ids_of(PackedDataModule(path, executor=address))
