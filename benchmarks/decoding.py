"""Generating, scoring and translating, beside transformers and CTranslate2. All run on the CPU, in float32."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from seqfeed.cli import machine
from seqfeed.datamodules import ParallelDataModule
from seqfeed.models import TransformerSeq2Seq, load_model

from . import texts
from .timing import Task, compare

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_PROMPT, _NEW_TOKENS = "Write a long story about a dragon and a knight.", 40
_TRANSLATED_TOKENS = 10  # what a `max_length_ratio` of 0 allows


def generating(folder: Path) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    machine.keep_freed_memory()
    theirs, tokenizer = AutoModelForCausalLM.from_pretrained(_MODEL).float(), AutoTokenizer.from_pretrained(_MODEL)
    for each in theirs, tokenizer:
        each.save_pretrained(folder / "model")
    ours, lines = load_model(folder / "model"), texts.lines_of_code(200)

    def generate(prompt: str, tokens: int, **options: Any) -> None:
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        theirs.generate(**inputs, max_new_tokens=tokens, **options)

    @torch.inference_mode()
    def score(pairs: list[tuple[str, str]]) -> None:
        chats = ([{"role": "user", "content": a}, {"role": "assistant", "content": b}] for a, b in pairs)
        rows = sorted((tokenizer.apply_chat_template(chat)["input_ids"] for chat in chats), key=len)
        for first in range(0, len(rows), 16):
            batch = tokenizer.pad({"input_ids": rows[first : first + 16]}, return_tensors="pt")
            theirs(**batch, labels=batch["input_ids"])

    long, pairs = " ".join(lines[:80]), list(zip(lines[::2], lines[1::2], strict=True))
    nucleus: dict[str, Any] = {"temperature": 0.7, "top_p": 0.9}
    for title, own, other in [
        (
            f"{_NEW_TOKENS} greedy tokens",
            partial(ours.generate, _PROMPT, _NEW_TOKENS, temperature=0),
            partial(generate, _PROMPT, _NEW_TOKENS),
        ),
        (
            f"8 samples of {_NEW_TOKENS} tokens",
            partial(ours.generate, _PROMPT, _NEW_TOKENS, num_samples=8, **nucleus),
            partial(generate, _PROMPT, _NEW_TOKENS, num_return_sequences=8, do_sample=True, top_k=0, **nucleus),
        ),
        (
            f"A token after a prompt of {len(ours.tokenizer.encode(long)):,}",
            partial(ours.generate, long, 1, temperature=0),
            partial(generate, long, 1),
        ),
        (f"Scoring {len(pairs)} short chats", partial(ours.score, pairs), partial(score, pairs)),
    ]:
        _compare(title, own, {"transformers": other})


def translating(folder: Path) -> None:
    """Untrained Transformers of one shape, which may not stop, so that all write equally many tokens."""
    import ctranslate2
    from transformers import MarianConfig, MarianMTModel

    machine.keep_freed_memory()
    data = ParallelDataModule("corpus:multi30k", tokenizer="bpe", shared_vocab=True)
    size, tokenizer = data.target_vocab_size, data.target_tokenizer
    ours = TransformerSeq2Seq(size, size, max_length_ratio=0)
    Trainer(accelerator="cpu", barebones=True, limit_val_batches=1).validate(ours, data, verbose=False)
    ours.output.bias.data[tokenizer.eos_id] = -1e4
    shape = {"layers": 3, "attention_heads": 4, "ffn_dim": 512}
    both_sides = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in shape.items()}
    padding = {"pad_token_id": size - 1, "decoder_start_token_id": size - 1}
    config = MarianConfig(vocab_size=size, d_model=256, activation_function="relu", **both_sides, **padding)
    marian = MarianMTModel(config).eval()
    engine = ctranslate2.Translator(_for_ctranslate2(marian, folder), intra_threads=torch.get_num_threads())
    sentences = texts.standard("multi30k", "val")["source"].read_text(encoding="utf-8").splitlines()

    def by_transformers(lines: list[str]) -> None:
        rows = sorted((torch.tensor(tokenizer.encode(line)) for line in lines), key=len)
        for first in range(0, len(rows), 64):
            ids = torch.nn.utils.rnn.pad_sequence(rows[first : first + 64], True, size - 1)
            lengths = {"min_new_tokens": _TRANSLATED_TOKENS, "max_new_tokens": _TRANSLATED_TOKENS}
            marian.generate(ids, attention_mask=ids != size - 1, num_beams=5, **lengths)

    def by_ctranslate2(lines: list[str]) -> None:
        rows = [list(map(str, tokenizer.encode(line))) for line in lines]
        lengths = {"min_decoding_length": _TRANSLATED_TOKENS, "max_decoding_length": _TRANSLATED_TOKENS}
        engine.translate_batch(rows, max_batch_size=64, beam_size=5, **lengths)

    for lines in sentences[:1], sentences:
        others = {"transformers": partial(by_transformers, lines), "CTranslate2": partial(by_ctranslate2, lines)}
        _compare(f"{len(lines):,} of Multi30k's sentences, beam 5", partial(ours.translate, lines), others)


def _for_ctranslate2(marian: Any, folder: Path) -> str:
    """Each token is spelled as its number."""
    from ctranslate2.converters import TransformersConverter
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    last = marian.config.vocab_size - 1
    numbers = Tokenizer(models.WordLevel({str(n): n for n in range(last)} | {"<pad>": last}, "1"))
    PreTrainedTokenizerFast(tokenizer_object=numbers, eos_token="0", unk_token="1").save_pretrained(folder / "marian")
    marian.save_pretrained(folder / "marian")
    return str(TransformersConverter(str(folder / "marian")).convert(str(folder / "converted")))


def _compare(title: str, ours: Task, others: dict[str, Any]) -> None:
    def once(task: Task) -> int:
        task()
        return 1

    compare(title, {"seqfeed": partial(once, ours)}, {name: partial(once, task) for name, task in others.items()}, "ms")
