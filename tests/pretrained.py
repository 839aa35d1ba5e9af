"""Tokenizers for the tests: those of the Hub, which may be out of reach, and small ones made on the spot."""

import json
import random
from functools import cache
from pathlib import Path

import pytest
import tokenizers
from tokenizers import models, pre_tokenizers, trainers

HUB = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia": "EleutherAI/pythia-70m",
    "roberta": "FacebookAI/roberta-base",
    "bart": "facebook/bart-large-cnn",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "flan": "google/flan-t5-small",
    "xlmr": "FacebookAI/xlm-roberta-base",
}
_ODD = [
    *"abzABZ019.,;:!?'\"-_=/<>|    \n\n\t", "'s", "'LL", "'Re", "  ", "\n\n", " \n", "\n ", "##",
    "the", " the", "word", "WORD", "camelCase", "12345", "3.14", "e\u0301", "\u0301\u0323\u0302", "👩\u200d💻",
    *"éßİſKΣςǅʰ中文。한٣²½ⅣﬁＡ😀▁Ġ¨´ﾞำ", "かな", "\u1112\u1161\u11ab", "हि", "न्दी", "ภา", "ที่",
    *"\u0301\ufe0f\xa0\xad\u2003\u200b\u2028\u3000\ufeff\ufffd\x00\x01\x0b\x0c\x1c\x1f\x7f\x85",
    *"\U0010fffe\U0001fae8\u0378",
]  # fmt: skip


@cache
def _hub_answers():
    """One try, as a download retries for over 20 s."""
    from huggingface_hub import get_session, hf_hub_url

    try:
        get_session().head(hf_hub_url(HUB["gpt2"], "tokenizer.json"), timeout=10)
    except Exception:
        return False
    return True


@cache
def _fetched(name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(HUB[name], "tokenizer.json") if _hub_answers() else ConnectionError("no network")
    except Exception as error:
        return error


def on_hub(name):
    """What `tokenizer` takes, or a skip."""
    if isinstance(found := _fetched(name), Exception):
        pytest.skip(f"{HUB[name]} can't be had: {found}")
    return f"hf:{HUB[name]}"


@cache
def reference(name):
    on_hub(name)
    backend = tokenizers.Tokenizer.from_file(_fetched(name))
    backend.no_truncation()
    return backend


def own_ids(backend, texts):
    return [each.ids for each in backend.encode_batch_fast(texts, add_special_tokens=False)]


def odd_texts(seed, count, *, more=(), line_ends=()):
    """Runs of combining marks, digits, controls and spaces of every kind, on which tokenizers tend to differ."""
    draw, pieces = random.Random(seed), [*_ODD, *more, *line_ends]
    return [
        "".join(piece * draw.choice([1, 1, 1, 2, 5]) for piece in draw.choices(pieces, k=draw.randint(1, 40)))
        for _ in range(count)
    ]


def small_bpe(special=(), pattern=None, size=900):
    backend = tokenizers.Tokenizer(models.BPE())
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern is None)
    split = pattern and pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes]) if split else as_bytes
    backend.decoder = tokenizers.decoders.ByteLevel()
    options = {"special_tokens": list(special), "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    texts = odd_texts("training", 500, line_ends=["\r", "\r\n"])
    backend.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, show_progress=False, **options))
    return backend


def saved_as_folder(backend, folder="saved", **config):
    Path(folder).mkdir()
    backend.save(f"{folder}/tokenizer.json")
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
    return folder
