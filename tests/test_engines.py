"""A fast engine must give every id that `tokenizers` gives."""

import json

import numpy as np
import pytest
import tokenizers
from pretrained import HUB, odd_texts, on_hub, own_ids, reference, small_bpe
from support import WHOLE, ids_of, texts_of, write

from seqfeed.datamodules import ChunkDataModule, PackedDataModule, Texts, load_tokenizer
from seqfeed.datamodules.formats import files
from seqfeed.datamodules.formats.blocks import TextBlock
from seqfeed.datamodules.tokenizing.subwords import engine, giga, pieces, pretrained

LINE_ENDS = ["\r", "\r\n", "\n\r"]
ENGINES = dict.fromkeys(HUB, giga.GigaEngine) | dict.fromkeys(["bert", "t5", "flan", "xlmr"], pieces.PieceEngine)


def by_the_engine(tokenizer, texts, cls):
    """Without the check of each block, which would hide a difference."""
    fast = tokenizer.scanner(running=False)._fast
    assert isinstance(fast, cls)
    blocks = [TextBlock.of(texts[first : first + 700]) for first in range(0, len(texts), 700)]
    return [run.tolist() for _, (ids, offsets) in fast.encode(blocks) for run in np.split(ids, offsets[1:-1])]


def differences(texts, found, expected):
    return [text for text, ours, theirs in zip(texts, found, expected, strict=True) if ours != theirs][:3]


@pytest.mark.parametrize("name", HUB)
def test_odd_text_gets_a_pretrained_tokenizers_own_ids(name, request):
    backend = reference(name)
    added = [each.content for each in backend.get_added_tokens_decoder().values()][:6]
    texts = odd_texts(name, 20 * request.config.getoption("--sweep"), more=added, line_ends=LINE_ENDS)
    found = by_the_engine(load_tokenizer(on_hub(name)), texts, ENGINES[name])
    assert not differences(texts, found, own_ids(backend, texts))


@pytest.mark.parametrize("pattern", [None, *giga.TESTED_PATTERNS], ids=["gpt2", "llama3", "qwen2", "qwen3.5", "o200k"])
def test_odd_text_gets_the_ids_of_each_pattern_that_gigatoken_is_used_for(pattern, request):
    backend = small_bpe(["<|endoftext|>"], pattern, size=3000)
    texts = odd_texts(1, 20 * request.config.getoption("--sweep"), more=["<|endoftext|>"], line_ends=LINE_ENDS)
    found = by_the_engine(pretrained.from_object(backend), texts, giga.GigaEngine)
    assert not differences(texts, found, own_ids(backend, texts))


def test_a_word_of_the_vocabulary_that_no_merge_makes_is_found_as_llama_3_finds_it():
    content = json.loads(small_bpe(["</s>"], giga.LLAMA3_PATTERN).to_str())
    content["model"]["ignore_merges"], content["model"]["vocab"]["Ġzebra"] = True, len(content["model"]["vocab"])
    backend, texts = (
        tokenizers.Tokenizer.from_str(json.dumps(content)),
        ["a zebra", "zebras zebras", *odd_texts(5, 300)],
    )
    assert by_the_engine(pretrained.from_object(backend), texts, giga.GigaEngine) == own_ids(backend, texts)


def test_another_pattern_is_left_to_the_definition():
    backend, texts = small_bpe(["</s>"], r"\w{1,2}|\W"), odd_texts(2, 200)
    assert pretrained.from_object(backend).scanner(running=False)._fast is None
    texts = Texts(text.strip() for text in texts if text.strip())
    assert [ids[1:-1] for ids in ids_of(PackedDataModule(texts, tokenizer=backend, **WHOLE))] == own_ids(backend, texts)


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "bert", "t5", "xlmr"])
def test_a_long_text_is_cut_only_where_its_ids_stay_the_same(name, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 999)
    monkeypatch.setattr(ENGINES[name], "block_bytes", 2000)
    text = " ".join(odd_texts(3, 400))
    data = ChunkDataModule(write("a.txt", text), tokenizer=on_hub(name), **WHOLE)
    assert ids_of(data) == [*own_ids(reference(name), [text])[0], data.tokenizer.eos_id]


def test_a_long_record_goes_to_the_definition_in_parts(monkeypatch):
    monkeypatch.setattr(engine, "_PART_CHARS", 700)
    backend, text = small_bpe(["</s>"], r" ?\w{1,2}|\W"), " ".join(odd_texts(6, 200))
    assert ids_of(PackedDataModule(Texts([text]), tokenizer=backend, **WHOLE))[0][1:-1] == own_ids(backend, [text])[0]


def test_bpe_that_gigatoken_fits_loses_nothing_and_is_the_same_each_time():
    texts = Texts(" ".join(f"wörd{n * k % 997}" for k in range(40)) for n in range(1200))
    first, second = (PackedDataModule(texts, tokenizer="bpe", max_vocab=600, cache_dir=c, **WHOLE) for c in "ab")
    assert texts_of(first) == texts and first.vocab_size == 600 and ids_of(first) == ids_of(second)
    assert first.summary()["train"]["tokens"] < 3 * 40 * 1200


def test_the_pieces_that_are_remembered_may_be_forgotten(monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_PIECES_KEPT", 50)
    texts = odd_texts(4, 2200)
    assert by_the_engine(load_tokenizer(on_hub("bert")), texts, pieces.PieceEngine) == own_ids(reference("bert"), texts)


def test_an_engine_that_is_caught_differing_is_dropped(monkeypatch):
    def differing(self, block):
        block, (ids, offsets) = encoded(self, block)
        return block, (ids + (b"zebra" in block.data.tobytes()), offsets)

    encoded, backend = giga.GigaEngine._encoded, small_bpe(["</s>"])
    monkeypatch.setattr(giga.GigaEngine, "_encoded", differing)
    texts = [f"zebra {number}" for number in range(50)]
    assert [ids[1:-1] for ids in ids_of(PackedDataModule(texts, tokenizer=backend, **WHOLE))] == own_ids(backend, texts)
    assert engine.DISTRUSTED.pop() == pretrained.from_object(backend).encoding_key
