import json
import os
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import tokenizers
from pretrained import on_hub
from support import WHOLE, ids_of, lines, sentences, texts_of, write

from seqfeed.datamodules import ChunkDataModule, DataError, PackedDataModule, StreamDataModule, load_tokenizer
from seqfeed.datamodules.formats import files
from seqfeed.datamodules.tokenizing.scanning import Scanner
from seqfeed.datamodules.tokenizing.subwords.giga import GigaEngine
from seqfeed.datamodules.tokenizing.words import WordScanner

ODD_BREAKS = "\x85\u2028\x0b\x0c\x1c"


def messy_text(seed, length=3000):
    pieces = [*"abé中😀Σ.,'1", "e\u0301", " ", " ", "  ", "\n", "\n\n", "\t", "\xa0", "\u3000", "'s", "<unk>", "</s>"]
    return "".join(random.Random(seed).choices([*pieces, *ODD_BREAKS], k=length))


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 37)
    for scanner in Scanner, WordScanner, GigaEngine:
        monkeypatch.setattr(scanner, "block_bytes", 100)
    monkeypatch.setattr("seqfeed.datamodules.tokenizing.numbering._FEWEST_MERGED", 20)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("lowercase", [False, True])
def test_blocks_change_nothing(seed, lowercase, tiny_blocks):
    text = messy_text(seed)
    path, seen = write("a.txt", text), text.lower() if lowercase else text
    composed = unicodedata.normalize("NFC", seen)
    words = lines(" ".join(line.split()) for line in composed.removesuffix("\n").split("\n"))
    for kind, expected in ("char", composed), ("byte", seen), ("word", words):
        assert texts_of(StreamDataModule(path, tokenizer=kind, lowercase=lowercase, **WHOLE)) == expected


@pytest.mark.parametrize("size", range(1, 13))
def test_a_block_may_end_inside_a_character_or_a_line_end(size, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", size)
    assert texts_of(ChunkDataModule(write("a.txt", "aя中😀\r\nb"), **WHOLE)) == "aя中😀\nb"


@pytest.mark.parametrize("kind", ["char", "byte", "word", "bpe"])
def test_only_lf_and_cr_end_a_line_and_a_saved_vocabulary_reads_back(kind):
    path = write("a.txt", f"a{ODD_BREAKS}b\nc\n")
    data = PackedDataModule(path, tokenizer=kind, **WHOLE)
    assert len(ids_of(data)) == 2
    data.tokenizer.save("vocab.json")
    assert load_tokenizer("vocab.json").state_dict() == data.tokenizer.state_dict()
    assert ids_of(PackedDataModule(path, vocab="vocab.json", **WHOLE)) == ids_of(data)


def test_tied_counts_give_the_same_ids_under_any_hash_seed():
    write("a.txt", "pear fig apple date cherry fig")
    code = "from seqfeed.datamodules import *; print(*StreamDataModule('a.txt', val='a.txt').tokenizer.symbols[4:])"
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", code],
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONHASHSEED": s, "SEQFEED_CACHE": s},
        )
        for s in "12"
    ]
    assert [run.communicate()[0].split() for run in runs] == [b"fig apple cherry date pear".split()] * 2


def test_a_word_seen_only_in_validation_is_unknown_and_reported():
    data = StreamDataModule(write("a.txt", "a b"), val=write("v.txt", "a z"))
    assert ids_of(data, "val")[1] == data.tokenizer.unk_id != data.tokenizer.pad_id
    assert data.summary()["val"]["unknown_rate"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("kind", ["word", "bpe"])
def test_a_split_by_fractions_fits_on_training_alone(kind):
    data = StreamDataModule(write("a.txt", "ab cd " * 500 + "zzzz " * 50), tokenizer=kind, split=(0.9, 0.1, 0))
    assert not any("zz" in data.tokenizer.spell(token) for token in range(data.vocab_size))


def test_only_the_unknown_mark_is_a_mark_when_spelled_out():
    data = StreamDataModule(write("a.txt", "<unk> </s> <s> <pad>"), **WHOLE)
    first, *others, _ = ids_of(data)
    assert first == data.tokenizer.unk_id and not set(others) & set(data.tokenizer.special_ids.values())


def test_min_count_and_max_vocab():
    path = write("a.txt", "a a a b b c")
    assert texts_of(StreamDataModule(path, min_count=2, **WHOLE)) == "a a a b b <unk>\n"
    assert texts_of(StreamDataModule(path, max_vocab=5, **WHOLE)) == "a a a <unk> <unk> <unk>\n"


@pytest.mark.parametrize("count", [252, 253, 65_532, 65_533])
def test_ids_widen_with_the_vocabulary(count):
    text = " ".join(map(str, range(count))) + "\n"
    assert texts_of(StreamDataModule(write("a.txt", text), **WHOLE)) == text


def test_bpe_loses_nothing_and_ends_each_document():
    texts = [messy_text(1), messy_text(2)]
    data = StreamDataModule(
        [write(f"{n}.txt", t) for n, t in enumerate(texts)], tokenizer="bpe", max_vocab=400, **WHOLE
    )
    tokenizer = data.tokenizer
    assert ids_of(data) == [token for text in texts for token in [*tokenizer.encode(text), tokenizer.eos_id]]
    assert texts_of(data) == "".join(texts) and data.vocab_size == 400


@pytest.mark.parametrize("splitter", ["Whitespace", "Metaspace", "ByteLevel"])
def test_a_tokenizer_json_gives_its_own_ids(splitter):
    text = lines(sentences(6000))
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = getattr(tokenizers.pre_tokenizers, splitter)()
    backend.train_from_iterator([text], tokenizers.trainers.BpeTrainer(vocab_size=60, show_progress=False))
    backend.save("tokenizer.json")
    data = ChunkDataModule(write("a.txt", text), tokenizer="tokenizer.json", **WHOLE)
    assert ids_of(data) == [*backend.encode(text).ids, data.tokenizer.eos_id]


def test_gpt2_from_the_hub_gives_its_own_ids(tiny_blocks):
    backend = tokenizers.Tokenizer.from_pretrained(on_hub("gpt2").removeprefix("hf:"))
    text = messy_text(3, 20_000)
    data = ChunkDataModule(write("a.txt", text), tokenizer="hf:openai-community/gpt2", **WHOLE)
    assert ids_of(data) == [*backend.encode(text).ids, 50256] and data.vocab_size == 50257


def test_a_vocabulary_from_a_later_release_is_refused():
    ChunkDataModule(["abc"], **WHOLE).tokenizer.save("vocab.json")
    write("vocab.json", json.dumps(json.loads(Path("vocab.json").read_text()) | {"seqfeed_vocabulary": 99}))
    with pytest.raises(DataError, match="Upgrade seqfeed"):
        load_tokenizer("vocab.json")
