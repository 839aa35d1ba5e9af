"""Tokenizers and vocabularies that users bring."""

import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from pretrained import on_hub, own_ids, reference, saved_as_folder, small_bpe
from support import CORPORA, WHOLE, ids_of, needs_shared, sentences, texts_of, write

from seqfeed.datamodules import (
    ChunkDataModule,
    DataError,
    PackedDataModule,
    ParallelDataModule,
    StreamDataModule,
    Texts,
    load_tokenizer,
)

CHAT = "<|im_start|>user\nhi<|im_end|>"
PAIRS = [("The house is small.", "Das Haus ist klein."), ("Yes", "Ja, gewiss")]
CHINESE = ["我今天早上没有吃饭。", "他们正在图书馆里看书。", "这个问题很难回答。"]


def record_ids(texts, **options):
    return [ids[1:-1] for ids in ids_of(PackedDataModule(Texts(texts), **WHOLE, **options))]


def test_special_tokens_in_the_text_get_their_own_ids_and_are_counted():
    data = PackedDataModule(Texts([CHAT, "hi"]), tokenizer=on_hub("smollm2"), **WHOLE)
    assert ids_of(data)[0][1:-1] == own_ids(reference("smollm2"), [CHAT])[0] and len(ids_of(data)[0]) == 5 + 2
    assert data.summary()["train"]["special_tokens"] == 2
    assert (data.tokenizer.pad_id, data.tokenizer.bos_id, data.tokenizer.eos_id) == (2, 1, 2)
    stories = ChunkDataModule(write("a.txt", "One.<|endoftext|>Two."), tokenizer=on_hub("gpt2"), **WHOLE)
    assert ids_of(stories) == [3198, 13, 50256, 7571, 13, 50256] and stories.summary()["train"]["special_tokens"] == 1


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "bert", "t5", "xlmr"])
def test_split_special_tokens_keeps_them_text_with_any_kind_of_tokenizer(name):
    tokenizer = load_tokenizer(on_hub(name))
    text = f"a {tokenizer.spell(tokenizer.eos_id)} b"
    assert tokenizer.eos_id in record_ids([text], tokenizer=on_hub(name))[0]
    (ids,) = record_ids([text], tokenizer=on_hub(name), split_special_tokens=True)
    assert tokenizer.eos_id not in ids and len(ids) > 3


def test_eos_comes_from_the_config_or_the_option_and_is_never_invented():
    backend = small_bpe(["<|go|>", "<|stop|>"])
    data = PackedDataModule(["a b"], tokenizer=saved_as_folder(backend, eos_token="<|stop|>"), **WHOLE)
    assert (data.tokenizer.eos_id, data.vocab_size) == (1, backend.get_vocab_size())
    with pytest.raises(DataError, match="special_tokens"):
        record_ids(["a b"], tokenizer=backend)
    named = PackedDataModule(["a b"], tokenizer=backend, special_tokens={"eos": "<|stop|>", "bos": "<|go|>"}, **WHOLE)
    assert ids_of(named) == [[0, *own_ids(backend, ["a b"])[0], 1]]
    with pytest.raises(DataError, match="no token of the tokenizer"):
        record_ids(["a b"], tokenizer=backend, special_tokens={"eos": "<|halt|>"})


def test_only_a_tokenizer_without_special_tokens_gets_ours():
    backend = small_bpe()
    data = PackedDataModule(Texts(["a </s>"]), tokenizer=backend, **WHOLE)
    assert data.tokenizer.eos_id == backend.get_vocab_size() == data.vocab_size - 1
    assert ids_of(data)[0][1:-1] == own_ids(backend, ["a </s>"])[0]


@pytest.mark.parametrize("name", ["t5", "bart", "xlmr", "bert"])
def test_pairs_are_framed_as_the_tokenizer_frames_them(name):
    data = ParallelDataModule(PAIRS[:1], tokenizer=on_hub(name), **WHOLE)
    (batch,), (source, target) = data.train_dataloader(), (reference(name).encode(text).ids for text in PAIRS[0])
    whole = [int(batch.target_inputs[0, 0]), *batch.targets[0].tolist()]
    assert batch.source[0].tolist() == source
    assert whole == {"t5": [0, *target], "bart": [2, *target]}.get(name, target)


def test_t5s_own_loss_is_that_of_our_batch():
    (batch,) = ParallelDataModule(PAIRS, tokenizer=on_hub("t5"), **WHOLE).train_dataloader()
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0)
    model, source = transformers.T5ForConditionalGeneration(config).eval(), (batch.source, batch.source_mask)
    ours = model(*source, decoder_input_ids=batch.target_inputs, labels=batch.targets).loss
    torch.testing.assert_close(ours, model(*source, labels=batch.targets).loss)


@pytest.mark.parametrize("name", ["smollm2", "t5"])
def test_an_auto_tokenizer_and_its_folder_work(name):
    theirs = transformers.AutoTokenizer.from_pretrained(on_hub(name).removeprefix("hf:"))
    theirs.save_pretrained("saved")
    texts = [CHAT, "Hello, world </s>"]
    for given in theirs, "saved", Path("saved/tokenizer.json"):
        data = PackedDataModule(Texts(texts), tokenizer=given, **WHOLE)
        assert [ids[1:-1] for ids in ids_of(data)] == theirs(texts, add_special_tokens=False)["input_ids"]
        assert (data.tokenizer.eos_id, data.tokenizer.pad_id) == (theirs.eos_token_id, theirs.pad_token_id)


def test_a_folder_means_its_tokenizer_json_and_an_object_means_itself():
    backend = small_bpe(["<|endoftext|>"], r"\w{1,2}|\W")
    folder = saved_as_folder(backend, tokenizer_class="GPT2Tokenizer", eos_token="<|endoftext|>")
    changed = transformers.AutoTokenizer.from_pretrained(folder)
    changed.backend_tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    texts = ["The WORD camelCase"]
    assert record_ids(texts, tokenizer=folder) == own_ids(backend, texts) != record_ids(texts, tokenizer=changed)
    assert record_ids(texts, tokenizer=changed) == changed(texts)["input_ids"]


def test_code_that_comes_with_a_tokenizer_is_never_run():
    write("saved/own.py", "open('ran', 'w')\nclass Own: ...")
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    write("saved/tokenizer_config.json", json.dumps(config))
    with pytest.raises(DataError, match="saved"):
        load_tokenizer("saved")
    assert not os.path.exists("ran")


def test_a_sentencepiece_model_gives_its_own_ids():
    texts = sentences(300)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix="own", vocab_size=18, minloglevel=2
    )
    theirs = sentencepiece.SentencePieceProcessor("own.model")
    for given in "own.model", theirs:
        data = PackedDataModule(texts, tokenizer=given, **WHOLE)
        assert ids_of(data) == theirs.encode(texts, add_bos=True, add_eos=True) and texts_of(data) == texts
    assert sum(data.tokenizer.byte_lengths[data.tokenizer.encode(texts[0])]) == len(texts[0]) + 1
    data.tokenizer.save("vocab.json")
    assert record_ids(texts, vocab="vocab.json") == theirs.encode(texts)


def test_a_name_works_offline_once_it_is_cached():
    load_tokenizer(name := on_hub("smollm2"))
    code = f"from seqfeed.datamodules import *; print(load_tokenizer({name!r}).special_ids['eos'])"
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert subprocess.run([sys.executable, "-c", code], env=offline, capture_output=True).stdout.strip() == b"2"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("the 90\ncat 5\nmadeupword0000 0\n", [0, 4, 5, 3, 2]),
        ("the\t90\ncat\t5\n", [2, 4, 5, 0, 3]),
        ("<blank>\n<s>\n</s>\nthe\ncat\n", [1, 3, 4, 5, 2]),
    ],
    ids=["fairseq", "OpenNMT-py", "OpenNMT-tf"],
)
def test_another_tools_dictionary_keeps_that_tools_ids(content, expected):
    assert ids_of(PackedDataModule(["the cat sat"], vocab=write("dict.en.txt", content), **WHOLE)) == [expected]


def test_each_side_of_pairs_has_its_own_tokenizer_and_figures():
    pairs = list(zip(["I had no breakfast .", "They read .", "It is hard ."], CHINESE, strict=True))
    with pytest.raises(DataError, match=r'without spaces.*"char" or "bpe"'):
        ParallelDataModule(pairs, **WHOLE).prepare_data()
    assert ParallelDataModule(pairs, tokenizer="word", **WHOLE).target_vocab_size == 4 + 3
    data = ParallelDataModule(pairs, val=[("They read .", "猫")], tokenizer={"source": "word", "target": "char"})
    figures = data.summary()
    assert figures["train"]["target_tokens"] == len("".join(CHINESE)) + 3
    assert (figures["val"]["source_unknown_rate"], figures["val"]["target_unknown_rate"]) == (0, 0.5)
    backend = small_bpe(["</s>"])
    mixed = ParallelDataModule(pairs, tokenizer={"source": "word", "target": backend}, **WHOLE)
    assert [ids[1:-1] for ids in ids_of(mixed, side=1)] == own_ids(backend, CHINESE)


@pytest.mark.parametrize("text", ["ฉันไม่ได้กินข้าวเช้าวันนี้", "私は今朝ご飯を食べませんでした。"])
def test_other_unspaced_scripts_are_refused_as_words_but_segmented_text_is_not(text):
    with pytest.raises(DataError, match="without spaces"):
        StreamDataModule([text] * 3, **WHOLE).prepare_data()
    assert StreamDataModule([" ".join(text[at : at + 2] for at in range(0, len(text), 2))], **WHOLE).vocab_size > 8


@pytest.mark.parametrize(
    "option", [{"lowercase": True}, {"tokenizer": "char"}, {"max_vocab": 5}, {"min_count": 2}, {"normalize": "NFKC"}]
)
def test_an_option_that_contradicts_the_vocabulary_is_refused(option):
    StreamDataModule(["A b c"], **WHOLE).tokenizer.save("vocab.json")
    with pytest.raises(DataError, match=next(iter(option))):
        StreamDataModule(["A b"], vocab="vocab.json", **option, **WHOLE).prepare_data()
    StreamDataModule(["A b c A"], **option, **WHOLE).tokenizer.save("vocab.json")
    StreamDataModule(["A b"], vocab="vocab.json", batch_size=1, **option, **WHOLE).prepare_data()


@pytest.mark.parametrize("kind", ["word", "char", "byte", "bpe"])
def test_a_vocabulary_that_was_saved_again_keeps_its_ids_or_is_refused(kind):
    data = PackedDataModule(["café crème"] * 3, tokenizer=kind, **WHOLE)
    state = data.tokenizer.state_dict()
    write("vocab.json", unicodedata.normalize("NFD", json.dumps(state, ensure_ascii=False)))
    assert record_ids(["café crème"], vocab="vocab.json") == [ids_of(data)[0][1:-1]]
    write(
        "vocab.json", json.dumps(state | {"special_ids": {name: n + 0.0 for name, n in state["special_ids"].items()}})
    )
    with pytest.raises(DataError, match=r"vocab.json.*whole numbers"):
        load_tokenizer("vocab.json")


def test_max_vocab_allows_more_distinct_words_than_there_can_be_ids(monkeypatch):
    monkeypatch.setattr("seqfeed.datamodules.tokenizing.words.MAX_VOCAB", 100)
    assert StreamDataModule(write("a.txt", " ".join(map(str, range(200)))), max_vocab=50).vocab_size == 50


@needs_shared
def test_bpe_keeps_hindi_vowel_signs_in_their_words():
    texts = [line.split("\t")[1] for line in (CORPORA / "tatoeba/hin.txt").read_text(encoding="utf-8").splitlines()]
    ids = record_ids(texts, tokenizer="bpe", max_vocab=2000)
    assert sum(map(len, ids)) / sum(len(text.split()) for text in texts) <= 1.45 * 1.1


def test_a_format_1_vocabulary_still_reads_special_tokens_as_text():
    backend = small_bpe(["</s>"])
    state = {"seqfeed_vocabulary": 1, "kind": "subword", "marks": {"eos": 0, "bos": 0}, "definition": backend.to_str()}
    assert 0 not in record_ids(["a </s>"], vocab=write("vocab.json", json.dumps(state)))[0]


@pytest.mark.parametrize("cls", [ChunkDataModule, PackedDataModule])
def test_a_resumed_run_keeps_its_checkpoints_way_of_reading_special_tokens(cls):
    small_bpe(["</s>"]).save("bpe.json")
    options = {"train": Texts(f"{text} </s>" for text in sentences(60)), "batch_size": 2, "seq_len": 9}
    before = cls(**options, tokenizer="bpe.json", split_special_tokens=True)
    next(iter(before.train_dataloader()))
    resumed = cls(**options, tokenizer="bpe.json")
    resumed.load_state_dict(before.state_dict())
    assert ids_of(resumed) == ids_of(before) != ids_of(cls(**options, tokenizer="bpe.json"))
    with pytest.raises(DataError, match="aren't the given tokenizer's"):
        cls(**options, tokenizer=small_bpe(["</s>"], size=300)).load_state_dict(before.state_dict())


def test_a_resumed_run_fits_no_vocabulary(monkeypatch):
    before = StreamDataModule(sentences(99), tokenizer="bpe", batch_size=2)
    next(iter(before.train_dataloader()))
    monkeypatch.delattr("seqfeed.datamodules.tokenizing.fitting.trained_bpe")
    resumed = StreamDataModule(sentences(99), tokenizer="bpe", batch_size=2, cache_dir="cold")
    resumed.load_state_dict(before.state_dict())
    assert ids_of(resumed) == ids_of(before)
