"""Made-up data, small models and quiet Trainers for the tests."""

import json
import multiprocessing
import os
import random
import socket
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import h5py
import pytest
import torch
from lightning.pytorch import Callback, Trainer

from seqfeed import datamodules, models
from seqfeed.datamodules import LMBatch
from seqfeed.datamodules.formats.builtin import stored_as_hdf5
from seqfeed.datamodules.serving.dealing import Placement

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("SEQFEED_SHARED", ROOT.parent / "shared"))
CORPORA, REFERENCE = SHARED / "corpora", SHARED / "reference"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the corpora and reference data in ../shared")
TRAIN_PY = [sys.executable, str(ROOT / "train.py")]

WHOLE = {"split": (1, 0, 0)}
KINDS = ["chunk", "stream", "packed", "whole", "parallel", "budget", "binned", "hdf5"]
CHATS = ["chat", "unpacked"]
MIXTURES = ["mixed chunk", "mixed whole", "mixed chat", "mixed unpacked", "mixed parallel"]
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def sentences(count, seed=0, longest=9):
    draw = random.Random(seed)
    return [" ".join(f"w{draw.randrange(12)}" for _ in range(draw.randint(1, longest))) for _ in range(count)]


def lines(items):
    return "".join(f"{item}\n" for item in items)


def write_hdf5(name, sources, targets, rows=3, without=()):
    """As seq2seq-attn's preprocessor would store them, with `words.dict` beside."""
    words = ["<blank>", "<unk>", "<s>", "</s>", *(f"w{n}" for n in range(12))]
    vocab = write(Path(name).parent / "words.dict", lines(f"{word} {n}" for n, word in enumerate(words, 1)))
    pairs = [[[2, *map(words.index, s.split()), 3] for s in pair] for pair in zip(sources, targets, strict=True)]
    with h5py.File(write(name, stored_as_hdf5(pairs, [len(words)] * 2, rows)), "a") as file:
        for key in without:
            del file[key]
    return {"source": vocab, "target": vocab}


def write_corpus(folder=".", count=60, held_out=11, seed=0):
    """The files that `data_of` opens."""
    for split, size in ("train", count), ("val", held_out):
        sides = sentences(size, f"{split} {seed}"), sentences(size, f"{split} {seed} target")
        write(f"{folder}/{split}.txt", lines(sides[0]))
        write(f"{folder}/{split}.target.txt", lines(sides[1]))
        chats = (json.dumps({"prompt": a, "completion": b}) for a, b in zip(*sides, strict=True))
        write(f"{folder}/{split}.jsonl", lines(chats))
        write_hdf5(f"{folder}/{split}.hdf5", *sides)


def data_of(kind, folder=".", batch_size=6, **options):
    """A small DataModule of each kind. Its test and predict splits are its validation split.

    A mixture trains on both of the splits, and validates on both by name.
    """
    is_mixed, kind = kind.startswith("mixed "), kind.removeprefix("mixed ")

    def given(split):
        pair = {"source": f"{folder}/{split}.txt", "target": f"{folder}/{split}.target.txt"}
        if kind == "hdf5" or kind in CHATS:
            return f"{folder}/{split}.{'jsonl' if kind in CHATS else kind}"
        return pair["source"] if kind in KINDS[:4] else pair

    name, own = {
        "chunk": ("Chunk", {"batch_size": batch_size, "seq_len": 8, "tokenizer": "word"}),
        "stream": ("Stream", {"batch_size": batch_size, "seq_len": 8}),
        "packed": ("Packed", {"batch_size": batch_size, "seq_len": 8}),
        "whole": ("Packed", {"batch_size": batch_size, "seq_len": 8, "whole": True}),
        "chat": ("Chat", {"batch_size": batch_size, "seq_len": 20, "tokenizer": "word"}),
        "unpacked": ("Chat", {"batch_size": batch_size, "seq_len": 20, "tokenizer": "word", "pack": False}),
        "parallel": ("Parallel", {"batch_size": batch_size}),
        "budget": ("Parallel", {"max_tokens": 40}),
        "binned": ("Binned", {"batch_size": batch_size}),
        "hdf5": ("HDF5", {"vocab": dict.fromkeys(("source", "target"), f"{folder}/words.dict")}),
    }[kind]
    splits = {"train": given("train"), **dict.fromkeys(("val", "test", "predict"), given("val"))}
    if is_mixed:
        splits |= {split: {"large": given("train"), "small": given("val")} for split in ("train", "val")}
        splits["weights"] = {"large": 3, "small": 2}
    return getattr(datamodules, f"{name}DataModule")(**{**splits, "eval_batch_size": 4, **own, **options})


def model_for(data, transformer=False, **options):
    torch.manual_seed(0)
    options = {"hidden_size": 16, "num_layers": 2, "dropout": 0.2, "lr": 0.01, **options}
    if data.layout.has_pairs:
        cls = models.TransformerSeq2Seq if transformer else models.Seq2Seq
        options = {"beam_size": 2, "max_length_ratio": 0.0, **options}
        return cls(data.source_vocab_size, data.target_vocab_size, num_heads=2, **options)
    if transformer:
        return models.TransformerLM(data.vocab_size, num_heads=2, **options)
    return models.LanguageModel(data.vocab_size, embedding_size=16, **options)


def trainer_with(*callbacks, **options):
    defaults = {"enable_checkpointing": False, "num_sanity_val_steps": 0}
    return Trainer(**{**QUIET, **defaults, "callbacks": list(callbacks), **options})


fork = multiprocessing.get_context("fork" if os.name == "posix" else None)


def run_ranks(command, folder, environments):
    """One process for each of the environments, which meet on loopback."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        }
    # A fresh environment: a Trainer leaves ranks and seeds in this one.
    clean = {key: value for key, value in os.environ.items() if not key.startswith(("PL_", "LOCAL_RANK", "WORLD_SIZE"))}
    with (folder / "log").open("w") as log:
        processes = [
            subprocess.Popen(command, cwd=folder, env=clean | address | each, stdout=log, stderr=log)
            for each in environments
        ]
        try:
            assert not any(process.wait(300) for process in processes), (folder / "log").read_text()[-5000:]
        finally:
            for process in processes:
                process.kill()


def placed(data, rank, devices):
    data.feed.given_placement = Placement(rank, devices)
    return data


def rows_of(batch):
    """Each real row as plain values."""
    if isinstance(batch, LMBatch):
        rows = zip(batch.inputs.tolist(), batch.targets.tolist(), batch.reset.tolist(), strict=True)
        return [tuple(map(tuple, row)) for row in rows if max(row[1]) >= 0]
    return [
        (int(record), tuple(source[:length].tolist()), tuple(targets[targets >= 0].tolist()))
        for record, source, length, targets in zip(
            batch.index, batch.source, batch.source_lengths, batch.targets, strict=True
        )
        if record >= 0
    ]


def epoch_of(loader):
    """Of named loaders, one after another."""
    return [rows_of(batch) for each in (loader.values() if isinstance(loader, dict) else [loader]) for batch in each]


def ids_of(data, split="train", side=0):
    """Each record's ids; for running text, the split's ids."""
    part = data.part(split)
    corpus = part.corpora[side]
    if not data.layout.has_records:
        stretches = part.prepared.division
        spans = zip(*stretches.spans(stretches.shares == part.share), strict=True)
        return [token for start, stop in spans for token in corpus.ids[start:stop].tolist()]
    ids, prefix = corpus.ids[:], list(corpus.prefix)
    return [
        prefix + ids[at + len(prefix) : at + length].tolist() for at, length in zip(*part.bounds[side], strict=True)
    ]


def texts_of(data, split="train", side=0):
    ids, decode = ids_of(data, split, side), data.tokenizers[side].decode
    return decode(ids) if not data.layout.has_records else [decode(record[:-1]).lstrip("\n") for record in ids]


def sequences_in(batches):
    """What packed lanes hold, cut at the resets, as lists of (input, target)."""
    inputs, targets, reset, mask = (
        torch.cat([getattr(batch, name) for batch in batches], 1) for name in ("inputs", "targets", "reset", "mask")
    )
    found = []
    for begins, step in zip(
        reset[mask].tolist(), zip(inputs[mask].tolist(), targets[mask].tolist(), strict=True), strict=True
    ):
        if begins:
            found.append([])
        found[-1].append(step)
    return found


Step = namedtuple("Step", "epoch batch_idx global_step rate rows")


class Recorder(Callback):
    """Notes what training saw."""

    def __init__(self):
        self.batches, self.losses, self.validations, self.steps = [], [], [], []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        rate = trainer.optimizers[0].param_groups[0]["lr"]
        self.steps.append(Step(trainer.current_epoch, batch_idx, trainer.global_step, rate, rows_of(batch)))

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.batches.append(rows_of(batch))
        self.losses.append(float(outputs["loss"]))

    def on_validation_end(self, trainer, module):
        if not trainer.sanity_checking:
            self.validations.append((trainer.global_step, float(trainer.callback_metrics["val_loss"])))


class Saver(Callback):
    """Saves a checkpoint at every moment of one kind, and notes how many batches had been seen by then."""

    def __init__(self, moment, recorder, folder="."):
        self.moment, self.recorder, self.folder, self.saved = moment, recorder, folder, {}
        self.validated = {}

    def _save(self, trainer, moment):
        if moment == self.moment:
            seen = len(self.recorder.batches)
            self.saved[seen] = f"{self.folder}/{seen}.ckpt"
            self.validated[seen] = len(self.recorder.validations)
            trainer.save_checkpoint(self.saved[seen])

    def on_train_batch_end(self, trainer, *_):
        self._save(trainer, "step")

    def on_validation_end(self, trainer, module):
        self._save(trainer, "validation")

    def on_train_epoch_end(self, trainer, module):
        self._save(trainer, "epoch")


def same_weights(first, second):
    return all(torch.equal(a, b) for a, b in zip(first.parameters(), second.parameters(), strict=True))
