"""Ids that people already have are served where they lie."""

import os
import struct
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from support import WHOLE, ids_of, lines, model_for, sequences_in, texts_of, trainer_with, write

from seqfeed.datamodules import ChunkDataModule, DataError, PackedDataModule, ParallelDataModule, StreamDataModule
from seqfeed.datamodules.basics.cache import Cache

BOS, EOS = 0, 2  # fairseq's
RECORDS = [[4, 5, 6, EOS], [7, EOS], [8, 9, 4, 4, 5, EOS]]
FLAT = [token for record in RECORDS for token in record]


@pytest.fixture(autouse=True)
def dictionary(own_folder):
    write("dict.txt", lines(f"w{number} 1" for number in range(4, 300)))


def write_index(stem, sizes, documents=None, code=8, width=2):
    """fairseq's, or with `documents` Megatron's."""
    sizes = np.array(sizes, np.int64)
    counts = [len(sizes)] if documents is None else [len(sizes), len(documents)]
    arrays = sizes.astype("<i4"), (sizes.cumsum() - sizes) * width, np.array(documents or [], "<i8")
    write(f"{stem}.idx", b"MMIDIDX\0\0" + struct.pack(f"<QB{len(counts)}Q", 1, code, *counts) + b"".join(arrays))


def write_indexed(stem, records, documents=None):
    write_index(stem, list(map(len, records)), documents)
    return write(f"{stem}.bin", np.concatenate(records).astype("<u2").tobytes())


def write_llm_c(name, ids, magic=20240520):
    header = np.array([magic, 1 if magic == 20240520 else 7, len(ids)] + [0] * 253, "<i4")
    return write(name, header.tobytes() + np.array(ids, "<u2" if magic == 20240520 else "<u4").tobytes())


def copied_ids():
    return sum(file["size"] for entry in Cache().entries() for name, file in entry.files.items() if "ids" in name)


@pytest.mark.parametrize("kind", ["bin", "npy", 20240520, 20240801, "indexed"])
def test_any_number_of_files_is_mapped_and_never_copied(kind):
    for number in range(5):
        name, ids = f"shards/{number}", np.array([10 + number, *FLAT], np.uint16)
        Path("shards").mkdir(exist_ok=True)
        if kind == "indexed":
            write_indexed(name, [[10 + number, *RECORDS[0]], *RECORDS[1:]], documents=[0, 1, 2, 3])
        elif kind == "npy":
            np.save(name, ids)
        else:
            write(f"{name}.bin", ids.tobytes()) if kind == "bin" else write_llm_c(f"{name}.bin", ids, kind)
    options = {
        "vocab": "dict.txt",
        "dtype": "uint16" if kind == "bin" else None,
        "batch_size": 1,
        "seq_len": 5,
        **WHOLE,
    }
    every = [token for number in range(5) for token in [10 + number, *FLAT]]
    served = [batch.targets[batch.mask].tolist() for batch in StreamDataModule("shards", **options).train_dataloader()]
    assert [token for targets in served for token in targets] == every[1:]
    packed = sequences_in(list(PackedDataModule("shards", shuffle=False, **options).train_dataloader()))
    assert [target for steps in packed for _, target in steps] == every
    assert [steps[0][0] for steps in packed] == [BOS] * 15 and copied_ids() == 0


def test_files_of_different_types_are_served_alike():
    np.save("a.npy", np.array(FLAT, np.uint8)), np.save("b.npy", np.array(FLAT, ">i4"))
    assert ids_of(StreamDataModule("*.npy", **WHOLE)) == FLAT * 2 == ids_of(StreamDataModule("b.npy", **WHOLE)) * 2


def test_an_llm_c_shard_is_known_by_its_header():
    path = write_llm_c("a.bin", [70_000, 1, 2], 20240801)
    assert ids_of(ChunkDataModule(path, **WHOLE)) == [70_000, 1, 2]
    assert ids_of(ChunkDataModule(write_llm_c("b.bin", FLAT), dtype="uint16", **WHOLE)) == FLAT
    with pytest.raises(DataError, match=r"a.bin says that its ids are uint32"):
        ChunkDataModule(path, dtype="uint16").prepare_data()
    with pytest.raises(DataError, match=r"a.bin has 1,032 bytes.*whole copy"):
        ChunkDataModule(write(path, Path(path).read_bytes()[:-4])).prepare_data()


@pytest.mark.parametrize("given", ["data_text_document", "data_text_document.bin", "data_text_document.idx", "data*"])
def test_a_megatron_document_of_several_sequences_is_one_record(given):
    write_indexed("data_text_document", [[4, 5], [6, EOS], [7], [EOS, 8, EOS]], documents=[0, 2, 4])
    assert ids_of(PackedDataModule(given, **WHOLE)) == [[4, 5, 6, EOS], [7, EOS, 8, EOS]]
    assert ids_of(PackedDataModule(given, vocab="dict.txt", **WHOLE))[1] == [BOS, 7, EOS, 8, EOS]


def test_documents_without_an_end_token_lose_no_target():
    data = PackedDataModule(write_indexed("a", [[4], [5, 6]], documents=[0, 1, 2]), vocab="dict.txt", **WHOLE)
    assert sum(batch.total_targets for batch in data.train_dataloader()) == 3 == data.summary()["train"]["tokens"]


@pytest.mark.parametrize("damage", ["shorter ids", "longer ids", "shorter index", "documents", "other"])
def test_an_index_that_does_not_fit_its_ids_is_refused(damage):
    write_indexed("a", RECORDS, documents=[0, 9] if damage == "documents" else [0, 3])
    ids, index = Path("a.bin").read_bytes(), Path("a.idx").read_bytes()
    write("a.bin", {"shorter ids": ids[:-2], "longer ids": ids * 2}.get(damage, ids))
    write("a.idx", {"shorter index": index[:-3], "other": b"something else"}.get(damage, index))
    with pytest.raises(DataError, match=r"a.idx.*whole cop"):
        PackedDataModule("a.bin", **WHOLE).prepare_data()


def test_lengths_that_add_up_past_two_to_the_31_read_back():
    with open("a.bin", "wb") as sparse:
        sparse.seek(2**31)
        sparse.write(bytes([4, 5, 6, EOS]))
    write_index("a", [2**30, 2**30, 4], [0, 1, 2, 3], code=1, width=1)
    (batch,) = PackedDataModule("a.bin", max_len=9, batch_size=1, seq_len=3, **WHOLE).train_dataloader()
    assert (batch.inputs.tolist(), batch.targets.tolist()) == ([[4, 5, 6]], [[5, 6, EOS]])


def test_fairseqs_older_index_counts_ids_from_one():
    sizes = np.array(list(map(len, RECORDS)))
    arrays = np.arange(4), np.append(0, sizes.cumsum()), sizes
    write("a.idx", b"TNTIDX\0\0" + struct.pack("<5Q", 1, 4, 4, 3, 3) + b"".join(each.astype("<i8") for each in arrays))
    data = PackedDataModule(write("a.bin", (np.array(FLAT, "<i4") + 1).tobytes()), vocab="dict.txt", **WHOLE)
    assert ids_of(data) == [[BOS, *record] for record in RECORDS]


def test_a_data_bin_trains_a_translator():
    for language in "de", "en":
        write(f"bin/dict.{language}.txt", lines(f"{language}{number} 1" for number in range(4, 10)))
        for split, count in ("train", 4), ("valid", 1):
            write_indexed(f"bin/{split}.de-en.{language}", (RECORDS if language == "de" else RECORDS[::-1]) * count)
    write("bin/preprocess.log", "Namespace(...)")
    data = ParallelDataModule("bin", shuffle=False)
    (batch,) = data.val_dataloader()
    row = batch.index.tolist().index(1)
    assert [each[row, :2].tolist() for each in (batch.source, batch.target_inputs)] == [[7, EOS], [BOS, 7]]
    assert batch.references[row] == "en7" and texts_of(data)[0] == "de4 de5 de6" and not data.has_split("test")
    (trainer := trainer_with(max_epochs=1)).fit(model_for(data), data)
    assert trainer.callback_metrics["val_loss"].isfinite() and copied_ids() == 0
    write_indexed("bin/train.de-en.en", RECORDS)
    with pytest.raises(DataError, match=r"de.bin has 12 lines, but .*en.bin has 3"):
        ParallelDataModule("bin").prepare_data()


@pytest.mark.parametrize("cls", [ChunkDataModule, PackedDataModule])
@pytest.mark.parametrize("size", [10, 600_000], ids=["shorter", "as long"])
def test_a_mapped_file_that_is_rewritten_during_a_run_is_an_error(cls, size):
    np.tile(FLAT, 50_000).astype(np.uint16).tofile("a.bin")
    os.utime("a.bin", (0, 0))
    batches = iter(cls("a.bin", dtype="uint16", vocab="dict.txt", **WHOLE).train_dataloader())
    next(batches)
    np.ones(size, np.uint16).tofile("a.bin")
    with pytest.raises(DataError, match=r"a.bin changed during the run"):
        for batch in islice(batches, 140):
            assert batch.targets.max() > 1


def test_a_data_bin_for_language_modelling():
    write("bin/dict.txt", Path("dict.txt").read_text())
    write_indexed("bin/train", RECORDS * 3), write_indexed("bin/valid", RECORDS[:1])
    assert ids_of(StreamDataModule("bin")) == FLAT * 3 and texts_of(PackedDataModule("bin"), "val") == ["w4 w5 w6"]


def test_a_stream_is_cut_and_split_alike_in_blocks_of_any_size(monkeypatch):
    ids = np.random.default_rng(0).choice([EOS, 4, 5, 6, 7, 8], 999).astype(np.uint16)
    options = {"train": write("a.bin", ids.tobytes()), "dtype": "uint16", "vocab": "dict.txt"}
    expected = [ids_of(PackedDataModule(**options), split) for split in ("train", "val")]
    monkeypatch.setattr("seqfeed.datamodules.formats.ids.BLOCK_IDS", 7)
    assert [ids_of(PackedDataModule(**options, cache_dir="other"), split) for split in ("train", "val")] == expected


def test_a_file_that_has_settled_is_read_only_once(monkeypatch):
    monkeypatch.setattr("seqfeed.datamodules.basics.cache._SETTLED_NS", 0)
    monkeypatch.delattr("seqfeed.datamodules.formats.files.hash_file")
    np.save("a.npy", FLAT)
    assert ids_of(StreamDataModule("a.npy", **WHOLE)) == FLAT
    np.save("a.npy", FLAT[:-1])
    assert ids_of(StreamDataModule("a.npy", **WHOLE)) == FLAT[:-1]
