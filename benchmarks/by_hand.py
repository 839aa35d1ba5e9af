"""The loaders that people write with datasets, transformers and TRL. As a script, it prepares one and ends."""

import sys
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import datasets
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import AutoTokenizer

MODEL, ROWS, LENGTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, 512


def loader_of(kind: str, folder: Path, cache: str) -> DataLoader[Any]:
    """The chats have no mask of their answers, which favours them."""
    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def table(name: str, **columns: Any) -> Any:
        """Each of the `columns` is made from a batch of the file's rows."""
        reader = "text" if name.endswith(".txt") else "json"
        rows = datasets.load_dataset(reader, data_files=str(folder / name), split="train", cache_dir=cache)
        made = lambda batch: {column: make(batch) for column, make in columns.items()}  # noqa: E731
        return rows.map(made, batched=True, remove_columns=rows.column_names)

    def ids(column: str, batch: Any) -> Any:
        return tokenizer([text + tokenizer.eos_token for text in batch[column]])["input_ids"]

    def chunks(batch: Any) -> list[list[int]]:
        flat = list(chain.from_iterable(ids("text", batch)))
        return [flat[start : start + LENGTH] for start in range(0, len(flat), LENGTH)]

    def chats(batch: Any) -> Any:
        return tokenizer.apply_chat_template(batch["messages"])["input_ids"]

    def lines() -> Any:
        return _packed(table("lines.txt", input_ids=partial(ids, "text")))

    makers: dict[str, Any] = {
        "chunks": lambda: table("lines.txt", input_ids=chunks),
        "whole rows": lines,
        "mixture": lambda: datasets.interleave_datasets(
            [lines(), _packed(table("pairs.jsonl", input_ids=partial(ids, "target")))],
            [2 / 3, 1 / 3],
            seed=0,
        ),
        "pairs": lambda: table("pairs.jsonl", input_ids=partial(ids, "source"), labels=partial(ids, "target")),
        "packed chats": lambda: _packed(table("chats.jsonl", input_ids=chats)),
        "unpacked chats": lambda: table("chats.jsonl", input_ids=chats),
    }
    return DataLoader(makers[kind]().with_format("torch"), ROWS, shuffle=True, collate_fn=_padded)


def _packed(rows: Any) -> Any:
    from trl.data_utils import pack_dataset

    return pack_dataset(rows, LENGTH)


def _padded(rows: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {name: pad_sequence([row[name] for row in rows], batch_first=True) for name in rows[0]}


if __name__ == "__main__":
    loader_of(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
