"""A prepared corpus as a folder that is a source."""

import json
import os
import shutil
from itertools import islice
from pathlib import Path

import fsspec
import numpy as np
import pytest
from pretrained import small_bpe
from recordings import STORED, what_follows
from support import KINDS, WHOLE, data_of, lines, sentences, texts_of, write, write_corpus

from seqfeed.cli import main
from seqfeed.datamodules import ChunkDataModule, DataError, PackedDataModule, ParallelDataModule
from seqfeed.datamodules.corpus import export

NO_FILES = {"files": None}
ONLY_TRAIN = dict.fromkeys(["val", "test", "predict", "vocab"])


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("own_splits", [False, True])
def test_an_export_gives_the_same_batches_without_the_files_or_the_cache(kind, own_splits, monkeypatch):
    monkeypatch.setattr(export, "_FILE_BYTES", 100)
    monkeypatch.setattr("seqfeed.datamodules.corpus.corpus._IDS_AT_ONCE", 64)
    write_corpus("raw")
    data = data_of(kind, "raw", **{} if own_splits else {"val": None, "test": None})
    list(islice(data.train_dataloader(), 2))
    state, summary = data.state_dict(), data.summary()
    data.export("written")
    data.load_state_dict(state)
    expected = what_follows(data)
    shutil.rmtree("raw"), shutil.rmtree("cache"), os.rename("written", "moved")
    exported = data_of(kind, train="moved", **ONLY_TRAIN)
    exported.load_state_dict(state)
    assert (
        what_follows(exported) == expected
        and exported.summary() | NO_FILES == summary | NO_FILES
        and not os.path.exists("cache/entries")
    )


@pytest.mark.parametrize("kind", ["chunk", "packed", "parallel"])
def test_the_first_format_of_exports_stays_readable(kind):
    """The folders in stored/ are never written again."""
    write_corpus()
    exported = data_of(kind, train=STORED / f"export1-{kind}", **ONLY_TRAIN)
    assert what_follows(exported) == what_follows(data_of(kind, val=None, test=None))


def test_the_files_can_be_read_as_the_manual_says():
    data = PackedDataModule(sentences(50), **WHOLE)
    data.export("out")
    (side,) = json.loads(Path("out/seqfeed-corpus.json").read_text())["sets"]["train"]["sides"]
    ids, offsets = np.fromfile(f"out/{side['ids'][0]}", side["dtype"]), np.fromfile(f"out/{side['offsets'][0]}", "<i8")
    assert data.tokenizer.decode(ids[offsets[7] : offsets[8]]) == sentences(50)[7] + "\n"


def test_vectors_and_an_address_work_too():
    vectors = [np.full((length, 2), length, np.float32) for length in range(2, 30)]
    PackedDataModule(vectors).export("memory://bucket/corpus")
    try:
        assert what_follows(PackedDataModule("memory://bucket/corpus")) == what_follows(PackedDataModule(vectors))
    finally:
        fsspec.filesystem("memory").rm("/bucket", recursive=True)


def test_the_command_exports_and_the_same_config_trains_on_it(capsys):
    small_bpe(["</s>"]).save("bpe.json")
    options = ["--config=transformer_lm", "--data.tokenizer=bpe.json", "--data.split=[0.8,0.2,0]"]
    main(["prepare", *options, f"--data.train={write('a.txt', lines(sentences(99)))}", "--output=out"])
    os.remove("a.txt"), os.rename("bpe.json", "elsewhere.json")
    main(["fit", *options, "--data.train=out", "--trainer.max_steps=2", "--trainer.default_root_dir=run"])
    main(["validate", "--ckpt_path=run/lightning_logs/version_0/checkpoints/last.ckpt"])
    assert "val_loss" in capsys.readouterr().out


@pytest.mark.parametrize(
    "option", [{"split": (0.5, 0.5, 0)}, {"lowercase": True}, {"tokenizer": "char"}, {"column": 1}]
)
def test_an_option_that_the_export_has_settled_is_refused(option):
    PackedDataModule(sentences(50)).export("out")
    with pytest.raises(DataError, match=f"out was prepared with {next(iter(option))}="):
        PackedDataModule("out", **option)


def test_another_layout_or_vocabulary_is_refused_but_other_held_out_text_is_not():
    PackedDataModule(sentences(50)).export("out")
    for cls in ChunkDataModule, ParallelDataModule:
        with pytest.raises(DataError, match=r"out holds records.*PackedDataModule"):
            cls("out")
    with pytest.raises(DataError, match="holds a prepared corpus"):
        PackedDataModule(sentences(50), val="out").prepare_data()
    with pytest.raises(DataError, match="another vocabulary"):
        PackedDataModule("out", vocab=PackedDataModule(["a", "b", "c"]).tokenizer)
    data = PackedDataModule("out", test=["w1 new"])
    assert texts_of(data, "test") == ["w1 <unk>"] and texts_of(data) == texts_of(PackedDataModule(sentences(50)))


def test_nothing_is_written_over_but_an_earlier_export():
    write("mine/notes.txt", "mine")
    for target in "mine", "mine/notes.txt":
        with pytest.raises(DataError, match="mine"):
            PackedDataModule(sentences(50)).export(target)
    assert files_in("mine") == {"notes.txt": b"mine"}
    PackedDataModule(sentences(50)).export("out"), write("out/notes.txt", "mine")
    PackedDataModule(sentences(60, 1)).export("out"), PackedDataModule(sentences(60, 1)).export("fresh")
    assert files_in("out") == files_in("fresh") | {"notes.txt": b"mine"}
    PackedDataModule("out").export("out")
    assert files_in("out") == files_in("fresh") | {"notes.txt": b"mine"}


def test_an_interrupted_export_leaves_the_earlier_one_and_can_be_done_again(monkeypatch):
    PackedDataModule(sentences(50), **WHOLE).export("out")
    with monkeypatch.context() as patched:
        patched.setattr(export._Writer, "_whole", lambda *_: signal_interrupt())
        for folder in "out", "new":
            with pytest.raises(KeyboardInterrupt):
                PackedDataModule(sentences(60, 1), **WHOLE).export(folder)
    assert texts_of(PackedDataModule("out")) == sentences(50)
    with pytest.raises(DataError, match="interrupted"):
        PackedDataModule("new")
    for folder in "out", "new":
        PackedDataModule(sentences(70, 2), **WHOLE).export(folder)
    assert files_in("out") == files_in("new") and texts_of(PackedDataModule("new")) == sentences(70, 2)


def signal_interrupt():
    raise KeyboardInterrupt


def test_a_damaged_or_newer_export_is_refused():
    PackedDataModule(sentences(50)).export("out")
    (ids,), manifest = Path("out").glob("*.ids.*"), Path("out/seqfeed-corpus.json")
    ids.write_bytes(ids.read_bytes()[:-1])
    with pytest.raises(DataError, match=r"out lacks.*whole copy"):
        PackedDataModule("out").prepare_data()
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"seqfeed_corpus": 2}))
    with pytest.raises(DataError, match="Upgrade seqfeed"):
        PackedDataModule("out")
