"""The runs whose states and batches are recorded in stored/, and the generated corpora that they read.

A release with a new format records them once, with `python tests/recordings.py`. Neither a case nor a corpus may change
afterwards, so nothing here uses a library's random numbers.
"""

import hashlib
import json
import shutil
import tempfile
from contextlib import chdir, suppress
from itertools import islice, product
from pathlib import Path

import h5py
import numpy as np
import torch
from lightning.pytorch.callbacks import Checkpoint
from support import data_of, lines, placed, trainer_with, write
from support import write_corpus as write_small_corpus
from users_model import STOPS, UsersModel

from seqfeed import datamodules

STORED = Path(__file__).parent / "stored"
WORDS = ["".join(letters) for letters in product("bdkmst", "aeiou")]
SIZES = {"dozens": 48, "thousands": 20_000, "millions": 2_200_000}
FILES = 3


def noise(count, seed, below):
    values = (np.arange(count, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(29)) * np.uint64(0xD6E8FEB86659FD93)
    return (values >> np.uint64(33)).astype(np.int64) % below


def word_numbers(lengths, seed):
    """Some words are far commoner than others."""
    return np.minimum(noise(lengths.sum(), seed, len(WORDS)), noise(lengths.sum(), seed + 1, len(WORDS)))


def text_of(lengths, seed):
    spelled = np.frombuffer(" ".join([*WORDS, ""]).encode(), np.uint8).reshape(-1, 3)[word_numbers(lengths, seed)]
    spelled[lengths.cumsum() - 1, 2] = ord("\n")
    return spelled.tobytes()


def write_stored_pairs(path, source_lengths, target_lengths, seed, rows):
    source_lengths = np.sort(source_lengths)
    with h5py.File(path, "w") as file:
        for side, lengths in ("source", source_lengths), ("target", target_lengths):
            ids = np.ones((len(lengths), lengths.max() + 2), np.uint8)
            ids[:, 1:][np.arange(lengths.max() + 1) < lengths[:, None]] = word_numbers(lengths, seed) + 5
            ids[:, 0], ids[np.arange(len(ids)), lengths + 1] = 3, 4
            file[side] = ids
        firsts = np.flatnonzero((np.arange(len(ids)) - np.searchsorted(source_lengths, source_lengths)) % rows == 0)
        file["target_l_all"], file["batch_w"] = target_lengths + 2, source_lengths[firsts] + 2
        file["batch_idx"], file["batch_l"] = firsts + 1, np.diff(firsts, append=len(ids))


def write_corpus(size):
    """Three files for each side, and three of stored batches."""
    count, longest = SIZES[size] // FILES, 5 if size == "millions" else 23
    for number in range(FILES):
        source, target = (1 + noise(count, 10 * number + side, longest) for side in (0, 1))
        write(f"{size}/source/{number}.txt", text_of(source, 10 * number + 2))
        write(f"{size}/target/{number}.txt", text_of(target, 10 * number + 4))
        Path(size, "stored").mkdir(exist_ok=True)
        write_stored_pairs(f"{size}/stored/{number}.hdf5", source, target, 10 * number + 6, 3 + count // 200)
    # Beside millions of records, one this long makes a sort take its other path.
    write(f"{size}/long.txt", text_of(np.array([300_000 if size == "millions" else 300]), 99))
    write("words.dict", lines(f"{word} {n}" for n, word in enumerate(["<blank>", "<unk>", "<s>", "</s>", *WORDS], 1)))


def write_other_sources():
    """What a split must see through (case, spacing, accents), and every other way in."""
    odd = ["Café", "cafe\u0301", "CAFÉ ", "", "  ", "Σοφός", "中文", "<unk>", "</s>", "a\tb", "ﬁn", "fin", "😀"]
    texts = [" ".join(odd[n] for n in noise(1 + row % 3, row, len(odd))) for row in range(300)]
    write("odd.txt", lines(texts))
    write("odd.jsonl", lines(json.dumps({"de": text, "en": f"{text} {len(text)}"}) for text in texts))
    write("odd.csv", lines(["de,en", *(f'"{text}","{len(text)} {text}"' for text in texts)]))
    noise(5000, 1, 300).astype(np.uint16).tofile("ids.bin")
    for number in range(2):
        np.save(f"ids{number}.npy", noise(3000, number, 70_000).astype(np.int32))


def arrays():
    return [noise(length, number, 300) for number, length in enumerate(1 + noise(200, 0, 30))]


def vectors():
    return [(ids[:, None] / np.array([2, 4])).astype(np.float32) for ids in arrays()]


def sized_cases(size):
    rows, width = {"dozens": (4, 8), "thousands": (16, 20), "millions": (512, 64)}[size]
    text = {"train": [f"{size}/source", f"{size}/long.txt"], "batch_size": rows, "seq_len": width, "tokenizer": "word"}
    pairs = {"train": {"source": f"{size}/source", "target": f"{size}/target"}, "batch_size": rows * rows // 4}
    stored = {"train": f"{size}/stored", "vocab": dict.fromkeys(("source", "target"), "words.dict")}
    cases = {
        "chunks": ("Chunk", text),
        "lanes": ("Stream", text),
        "packed": ("Packed", text),
        "whole": ("Packed", text | {"whole": True}),
        "pairs": ("Parallel", pairs),
        "budget": ("Parallel", pairs | {"batch_size": None, "max_tokens": 2 * rows * width}),
        "bins": ("Binned", pairs),
        "stored": ("HDF5", stored),
    }
    if size != "millions":
        for name, (cls, options) in list(cases.items()):
            cases[f"{name}, drop_last"] = cls, options | {"drop_last": True, "seed": 5, "split_seed": 3}
            cases[f"{name}, in order"] = cls, options | {"shuffle": False, "split": (0.6, 0.1, 0.3)}
            cases[f"{name}, three devices"] = cls, options | {"devices": 3}
        cases |= {
            "chunks, random split": ("Chunk", text | {"shuffle_split": True, "eval_stride": 3}),
            "packed, separator": ("Packed", text | {"separator": True, "max_len": 20}),
            "whole, separator": ("Packed", text | {"separator": True, "whole": True}),
            "pairs, max_len": ("Parallel", pairs | {"max_len": 20, "max_tokens": 200, "shared_vocab": True}),
            "bins, min_bin_tokens": ("Binned", pairs | {"min_bin_tokens": SIZES[size] // 2}),
            "stored, start_symbol": ("HDF5", stored | {"start_symbol": True, "max_len": 20}),
        }
    if size == "thousands":
        cases["packed, many lanes"] = "Packed", text | {"batch_size": 2100, "seq_len": 4}
        cases["chunks, bpe"] = "Chunk", text | {"tokenizer": "bpe", "max_vocab": 300, "shuffle_split": True}
    return {
        f"{size}: {name}": (cls, {"eval_batch_size": rows * rows // 4 + 1, **options})
        for name, (cls, options) in cases.items()
    }


def other_cases():
    small = {"batch_size": 3, "seq_len": 9}
    cases = {
        "csv": ("Parallel", {"train": "odd.csv", "columns": ("de", "en"), "batch_size": 5, "lowercase": True}),
        "rows as text": ("Stream", {"train": "odd.jsonl", "column": "en", "min_count": 9, **small}),
        "mapped ids": ("Chunk", {"train": "ids.bin", "dtype": "uint16", **small}),
        "mapped wide ids": ("Stream", {"train": "ids0.npy", **small}),
        "files of ids": ("Stream", {"train": "ids*.npy", **small}),
        "arrays": ("Packed", {"train": arrays(), "separator": True, **small}),
        "vectors": ("Packed", {"train": vectors(), **small}),
        "own validation": ("Packed", {"train": "odd.txt", "val": "odd.txt", **small}),
        "own test": ("Packed", {"train": "odd.txt", "test": "odd.txt", **small}),
    }
    for kind in "char", "byte", "word", "bpe":
        options = {"tokenizer": kind, **({"max_vocab": 280} if kind == "bpe" else {})}
        cases[f"lanes, {kind}"] = "Stream", {"train": "odd.txt", **small, **options}
        cases[f"packed, {kind}"] = "Packed", {"train": "odd.txt", **small, **options}
        cases[f"pairs, {kind}"] = "Parallel", {"train": "odd.jsonl", "batch_size": 5, **options}
    return {f"other: {name}": case for name, case in cases.items()}


CASES = {name: case for size in SIZES for name, case in sized_cases(size).items()} | other_cases()


def write_files():
    for size in SIZES:
        write_corpus(size)
    write_other_sources()


def last_rank_of(name):
    cls, options = CASES[name]
    options = {"cache_dir": "cache", **options}
    devices = options.pop("devices", 1)
    return placed(getattr(datamodules, f"{cls}DataModule")(**options), devices - 1, devices)


def digest(batches, fields):
    hashed = hashlib.sha256()
    for batch in batches:
        hashed.update(repr([batch.total_targets, batch.weight, getattr(batch, "references", None)]).encode())
        for tensor in filter(torch.is_tensor, (getattr(batch, name, None) for name in fields)):
            hashed.update(repr(tuple(tensor.shape)).encode() + tensor.numpy().tobytes())
    return hashed.hexdigest()[:16]


def what_follows(data):
    """Digests of the rest of the epoch, of the next one, and of the held-out splits."""
    fields = ["inputs", "source", "source_lengths", "target_inputs", "targets", "index", "scored"]
    found = {name: digest(data.train_dataloader(), [*fields, "reset"]) for name in ("rest", "next epoch")}
    held_out = filter(data.has_split, ("val", "test"))
    return found | {split: digest(getattr(data, f"{split}_dataloader")(), fields) for split in held_out}


def recorded(name):
    data = last_rank_of(name)
    loader = data.train_dataloader()
    list(loader)
    list(islice(loader, len(loader) // 3 + 1))
    state, resumed = json.loads(json.dumps(data.state_dict())), last_rank_of(name)
    resumed.load_state_dict(state)
    return {"state": state, "batches": what_follows(resumed)}


def record_stops(version):
    write_small_corpus(count=45, held_out=3)
    for name, (options, schedule, callbacks, stopping) in STOPS.items():
        data = data_of("chunk", seed=0)
        added = [*(make() for make in callbacks), *stopping()]
        with suppress(RuntimeError):
            trainer = trainer_with(*added, **options, enable_checkpointing=isinstance(added[-1], Checkpoint))
            trainer.fit(UsersModel(data.vocab_size, schedule, noisy=False), data)
        (STORED / f"format{version}-stops").mkdir(exist_ok=True)
        shutil.move("saved.ckpt", STORED / f"format{version}-stops/{name}.ckpt")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_files()
        recordings = {name: recorded(name) for name in CASES}
    (version,) = {recording["state"]["seqfeed_format"] for recording in recordings.values()}
    with (STORED / f"format{version}-runs.jsonl").open("x", encoding="utf-8") as file:
        file.writelines(json.dumps({"case": name, **recording}) + "\n" for name, recording in recordings.items())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        record_stops(version)
