"""Each kind of batch from raw files and a cold cache, through Python, `Trainer.fit` and the command line."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from seqfeed import datamodules

from . import texts
from .delivering import batches_in
from .timing import seconds_each


def interfaces(folder: Path) -> None:
    """The first two go through one epoch. The command only prepares, and is timed as a whole process."""
    from . import by_hand

    for count in 3_000, 300_000:
        _write_files(texts.lines_of_code(count), folder)
        print(f"\n{f'Seconds for {count:,} lines, ours and by hand':44}{'Python':22}{'Trainer.fit':22}Command")
        for kind, (name, own) in _kinds(folder, by_hand.LENGTH).items():
            options = own | {"tokenizer": f"hf:{by_hand.MODEL}", "batch_size": by_hand.ROWS, "split": [1, 0, 0]}
            ours, theirs = partial(_data, name, options), partial(by_hand.loader_of, kind, folder)
            cells = [
                _cell(folder, partial(_loop, ours), partial(_loop, theirs)),
                _cell(folder, partial(_fit, ours), partial(_fit, theirs)),
                _cell(folder, partial(_prepare, name, options), partial(_run, by_hand.__file__, kind, str(folder))),
            ]
            print(f"  {kind:40}{''.join(cells)}", flush=True)


def _kinds(folder: Path, length: int) -> dict[str, tuple[str, dict[str, Any]]]:
    lines, pairs, chats = (str(folder / name) for name in ("lines.txt", "pairs.jsonl", "chats.jsonl"))
    corpora, whole = {"lines": lines, "targets": {"data": pairs, "column": "target"}}, {"whole": True}
    return {
        "chunks": ("ChunkDataModule", {"train": lines, "seq_len": length}),
        "whole rows": ("PackedDataModule", {"train": lines, "seq_len": length, **whole}),
        "mixture": ("PackedDataModule", {"train": corpora, "seq_len": length, **whole}),
        "pairs": ("ParallelDataModule", {"train": pairs, "columns": ["source", "target"]}),
        "packed chats": ("ChatDataModule", {"train": chats, "seq_len": length}),
        "unpacked chats": ("ChatDataModule", {"train": chats, "seq_len": length, "pack": False}),
    }


def _write_files(lines: list[str], folder: Path) -> None:
    texts.saved(lines, folder / "lines.txt")
    turns = [" ".join(lines[first : first + 3]) for first in range(0, len(lines), 3)]
    messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(turns)]
    tables: dict[str, list[Any]] = {
        "pairs.jsonl": [{"source": a, "target": b} for a, b in zip(lines[::2], lines[1::2], strict=True)],
        "chats.jsonl": [{"messages": messages[first : first + 4]} for first in range(0, len(messages), 4)],
    }
    for name, rows in tables.items():
        (folder / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def _cell(folder: Path, ours: Callable[[str], object], theirs: Callable[[str], object]) -> str:
    def cold(job: Callable[[str], object]) -> int:
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            job(cache)
        return 1

    own, other = seconds_each({"ours": partial(cold, ours), "theirs": partial(cold, theirs)}, rounds=3).values()
    return f"{own:6.2f}{other:7.2f}{other / own:6.1f}x  "


def _data(name: str, options: dict[str, Any], cache: str) -> Any:
    return getattr(datamodules, name)(**options, cache_dir=cache)


def _loop(make: Callable[[str], Any], cache: str) -> None:
    data = make(cache)
    batches_in(data.train_dataloader() if isinstance(data, datamodules.TextDataModule) else data)


def _fit(make: Callable[[str], Any], cache: str) -> None:
    with redirect_stderr(StringIO()):
        Trainer(max_epochs=1, devices=1, barebones=True).fit(_Idle(), make(cache))


def _prepare(name: str, options: dict[str, Any], cache: str) -> None:
    data = {"class_path": name, "init_args": options | {"cache_dir": cache}}
    _run("-m", "seqfeed.train", "prepare", "--data", json.dumps(data))


def _run(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


class _Idle(LightningModule):
    """Takes its batches and does nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch: Any) -> None:
        pass

    def configure_optimizers(self) -> Any:
        return []
