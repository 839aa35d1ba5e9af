"""Pretrained tokenizers and our own BPE, from a file to a finished cache, beside other libraries and pipelines."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import tokenizers
from huggingface_hub import hf_hub_download

from seqfeed.datamodules import PackedDataModule

from .preparing import cold, every_way, kinds_of_text
from .texts import mixed, saved
from .timing import Task, race

TOKENIZERS = {
    "GPT-2": "openai-community/gpt2",
    "RoBERTa": "FacebookAI/roberta-base",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "BERT": "google-bert/bert-base-uncased",
    "T5": "google-t5/t5-small",
    "XLM-R": "FacebookAI/xlm-roberta-base",
}
_BARE = "encode_batch_fast"
# It starts workers by importing the main module, and prints much, so it has a process of its own.
_LITDATA_JOB = """
import json, sys, fastokens, litdata, numpy

def encoded(path):
    backend = fastokens.Tokenizer.from_file(sys.argv[1])
    for line in open(path):
        yield numpy.array(backend.encode(json.loads(line)["text"]).ids, numpy.uint16)

if __name__ == "__main__":
    options = {"chunk_bytes": "64MB", "num_workers": 2, "item_loader": litdata.TokensLoader(), "start_method": "fork"}
    litdata.optimize(encoded, sys.argv[3:], sys.argv[2], **options)
"""


def pretrained(folder: Path) -> None:
    for title, documents in kinds_of_text().items():
        for label in TOKENIZERS if title == "mixed text" else ("GPT-2", "XLM-R"):
            name, expected = TOKENIZERS[label], list[list[list[int]]]()
            ours, backend = every_way(documents, folder, tokenizer=f"hf:{name}"), _backend(name)

            def bare() -> None:
                expected[:] = [_encoded(backend, documents)]  # noqa: B023

            race(f"{label}, {title}", (folder / "a.txt").stat().st_size, ours, {_BARE: bare})
            _check_ids(folder / "a.jsonl", name, expected[0])


def pipelines(folder: Path) -> None:
    import gigatoken

    name, documents = TOKENIZERS["GPT-2"], mixed()
    definition, path = hf_hub_download(name, "tokenizer.json"), saved(documents, folder / "a.jsonl")
    (folder / "halves").mkdir()
    halves = [saved(documents[half::2], folder / f"halves/{half}.jsonl") for half in (0, 1)]

    def by_gigatoken() -> None:
        engine = gigatoken.Tokenizer.from_json(Path(definition).read_text(encoding="utf-8"))
        engine.encode_files(gigatoken.JsonlFileSource([path], field="text"))

    others: dict[str, Task] = {
        "gigatoken, to ids in memory": by_gigatoken,
        "datatrove": partial(_by_datatrove, definition, folder),
        "LitData, to ids in memory": partial(_by_litdata_pipeline, definition, documents),
        "LitData, two workers": partial(_by_litdata, definition, halves, folder),
    }
    ours = {"seqfeed": cold(PackedDataModule, path, tokenizer=f"hf:{name}")}
    race("GPT-2, mixed text in JSON Lines", sum(len(text.encode()) for text in documents), ours, others)


def bpe(folder: Path) -> None:
    for title, documents in kinds_of_text().items():
        ours = every_way(documents, folder, tokenizer="bpe", max_vocab=8000)
        others = {"tokenizers": partial(_trained_and_encoded, documents)}
        race(f"bpe of 8,000, {title}", (folder / "a.txt").stat().st_size, ours, others)


def _backend(name: str) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    backend.no_truncation()
    return backend


def _encoded(backend: tokenizers.Tokenizer, documents: list[str]) -> list[list[int]]:
    return [each.ids for each in backend.encode_batch_fast(documents, add_special_tokens=False)]


def _check_ids(path: Path, name: str, expected: list[list[int]]) -> None:
    data = PackedDataModule(path, tokenizer=f"hf:{name}", split=(1, 0, 0))
    framed = np.fromiter(chain.from_iterable([*ids, data.tokenizer.eos_id] for ids in expected), np.int64)
    if not np.array_equal(data.part("train").corpora[0].ids[:], framed):
        raise RuntimeError(f"The ids of {name} differ.")
    print("  every id is that of tokenizers")


def _trained_and_encoded(documents: list[str]) -> None:
    backend, as_bytes = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers.ByteLevel
    backend.pre_tokenizer = as_bytes(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=8000, initial_alphabet=as_bytes.alphabet(), show_progress=False)
    backend.train_from_iterator(documents, trainer)
    _encoded(backend, documents)


def _by_datatrove(definition: str, folder: Path) -> None:
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer
    from loguru import logger

    logger.disable("datatrove")
    with tempfile.TemporaryDirectory() as output:
        writer = DocumentTokenizer(output, definition, eos_token="<|endoftext|>", shuffle_documents=False)
        writer.run(JsonlReader(str(folder / "halves")).run())


def _by_litdata(definition: str, paths: list[Path], folder: Path) -> None:
    (folder / "job.py").write_text(_LITDATA_JOB)
    with tempfile.TemporaryDirectory() as output:
        scratch = {"DATA_OPTIMIZER_CACHE_FOLDER": f"{output}/a", "DATA_OPTIMIZER_DATA_CACHE_FOLDER": f"{output}/b"}
        command = [sys.executable, str(folder / "job.py"), definition, f"{output}/chunks", *map(str, paths)]
        subprocess.run(command, env=os.environ | scratch, check=True, capture_output=True)


def _by_litdata_pipeline(definition: str, documents: list[str]) -> None:
    """From strings, with fastokens."""
    import fastokens
    from litdata.pipeline import Pipeline

    texts = Pipeline.from_dataset(documents, shuffle=False, num_lanes=2)
    list(texts.tokenize(fastokens.Tokenizer.from_file(definition), parallelism=2))
