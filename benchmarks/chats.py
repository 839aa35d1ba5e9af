"""Chats beside TRL's SFTTrainer, on GSM8K with SmolLM2-135M-Instruct and rows of 1,024."""

import json
import os
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from seqfeed.cli import machine
from seqfeed.datamodules import ChatDataModule
from seqfeed.models import PretrainedLM

from .delivering import batches_in
from .timing import compare

_MODEL, _ROW = "HuggingFaceTB/SmolLM2-135M-Instruct", 1024
_MOST_TOKENS = 300
_QUIET: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def preparing(folder: Path) -> None:
    """Each exchange is one chat. Both sides load their tokenizer, and TRL is given its model."""
    path = _saved(_exchanges(), folder / "a.jsonl")
    count, model, made = len(path.read_text().splitlines()), _opened(), dict[str, Any]()

    def ours() -> int:
        made["ours"] = _data(path, batch_size=8, cache_dir=tempfile.mkdtemp(dir=folder))
        made["ours"].train_dataloader()
        return count

    def theirs(processes: int | None) -> int:
        made["TRL"] = _trl(model, path, folder, per_device_train_batch_size=8, dataset_num_proc=processes)
        return count

    others = {"TRL": partial(theirs, None), "TRL, two processes": partial(theirs, 2)}
    compare(f"{count:,} chats from a file to packed rows", {"seqfeed": ours}, others, "chats/s")
    rows = made["TRL"].train_dataset
    filled = 1 - made["ours"].summary()["train"]["padding"], sum(map(len, rows["input_ids"])) / len(rows) / _ROW
    print("  Rows filled: seqfeed {:.1%}, TRL {:.1%}".format(*filled))
    loaders = made["ours"].train_dataloader(), made["TRL"].get_train_dataloader()
    mine, other = ({name: partial(batches_in, each)} for name, each in zip(made, loaders, strict=True))
    compare("A batch of 8 rows", mine, other, "us a batch")


def tuning(folder: Path) -> None:
    """Both take one epoch of the same chats with AdamW, two rows a step, timed from the first step to the last."""
    machine.keep_freed_memory()
    path, in_bfloat16 = _saved(_exchanges()[:100], folder / "a.jsonl"), machine.has_fast_bfloat16()
    data = _data(path, val=path, batch_size=2, eval_batch_size=2)
    model, clock = PretrainedLM(_MODEL), _Clock()
    trainer = Trainer(max_epochs=1, precision="bf16-mixed" if in_bfloat16 else None, callbacks=[clock], **_QUIET)
    trainer.num_sanity_val_steps, trainer.gradient_clip_val = 0, 1.0
    (before,) = trainer.validate(model, data, verbose=False)
    scored = sum(batch.total_targets for batch in data.preview("train"))
    trainer.limit_val_batches = 0
    trainer.fit(model, data)
    print("\nFine-tuning")
    _report("seqfeed", scored, clock.seconds, before["val_loss"])
    for packing in True, False:
        rows = 2 if packing else 8
        theirs = _trl(_opened(), path, folder, per_device_train_batch_size=rows, packing=packing, bf16=in_bfloat16)
        loss, count = _loss_before_training(_opened(), theirs.get_train_dataloader())
        seconds = theirs.train().metrics["train_runtime"]
        _report("TRL, packed" if packing else "TRL, padded", count, seconds, loss)
    # TRL's edited template also scores the line end after each answer.
    tokenizer = theirs.processing_class
    alike = ChatDataModule(val=path, tokenizer=tokenizer, template=theirs.chat_template, eval_batch_size=2)
    (same,) = Trainer(**_QUIET).validate(PretrainedLM(_MODEL), alike, verbose=False)
    print(f"  seqfeed with TRL's template and tokenizer: loss before {same['val_loss']:.4f}")


def learning(folder: Path) -> None:
    """A short fine-tune, scored on other questions."""
    machine.keep_freed_memory()
    exchanges, model = _exchanges(), PretrainedLM(_MODEL, lr=1e-4)
    train, val = _saved(exchanges[:400], folder / "a.jsonl"), _saved(exchanges[-50:], folder / "b.jsonl")
    data = _data(train, val=val, batch_size=2, eval_batch_size=2)
    precision: Any = "bf16-mixed" if machine.has_fast_bfloat16() else None
    trainer = Trainer(max_epochs=1, precision=precision, gradient_clip_val=1.0, num_sanity_val_steps=0, **_QUIET)
    (before,) = trainer.validate(model, data, verbose=False)
    trainer.fit(model, data)
    answers = [
        model.generate(question["content"], _MOST_TOKENS, temperature=0)
        for question, _ in islice(reversed(exchanges), 8)
    ]
    print(f"\nHeld-out loss {before['val_loss']:.3f}, then {trainer.callback_metrics['val_loss']:.3f}")
    print(f"Greedy answers, which are cut off at {_MOST_TOKENS} tokens unless they stop by themselves:")
    for answer in answers:
        print(f"  {len(model.tokenizer.encode(answer)):4} tokens, ending {answer[-60:]!r}")


def _report(name: str, scored: int, seconds: float, loss: float) -> None:
    print(f"  {name:14}{scored / seconds:8.1f} scored tokens/s, of {scored:,}; loss before {loss:.4f}", flush=True)


class _Clock(Callback):
    seconds = 0.0

    def on_train_start(self, *_: Any) -> None:
        self.seconds = -time.perf_counter()

    def on_train_end(self, *_: Any) -> None:
        self.seconds += time.perf_counter()


def _exchanges() -> list[list[dict[str, str]]]:
    rows = map(json.loads, Path(os.environ["SEQFEED_CORPORA"], "gsm8k/train.jsonl").read_text("utf-8").splitlines())
    return [
        [{"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}] for row in rows
    ]


def _saved(chats: list[list[dict[str, str]]], path: Path) -> Path:
    path.write_text("".join(json.dumps({"messages": each}) + "\n" for each in chats))
    return path


def _data(path: Path, **options: Any) -> ChatDataModule:
    return ChatDataModule(path, tokenizer=f"hf:{_MODEL}", seq_len=_ROW, split=(1, 0, 0), **options)


def _opened() -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)


def _trl(model: Any, path: Path, folder: Path, **options: Any) -> Any:
    import datasets
    from trl import SFTConfig, SFTTrainer

    datasets.disable_progress_bars()
    chats = datasets.load_dataset("json", data_files=str(path), split="train", cache_dir=tempfile.mkdtemp(dir=folder))
    settings: dict[str, Any] = {"packing": True, "assistant_only_loss": True, "max_length": _ROW}
    settings |= {"use_cpu": True, "bf16": False}
    settings |= {"num_train_epochs": 1, "gradient_checkpointing": False, "save_strategy": "no", "disable_tqdm": True}
    return SFTTrainer(model, SFTConfig(str(folder), **settings | options), train_dataset=chats)


@torch.no_grad()
def _loss_before_training(model: Any, batches: Iterable[dict[str, Any]]) -> tuple[float, int]:
    """With the number of scored tokens."""
    total, count = 0.0, 0
    for batch in batches:
        total += float(model(**batch, use_cache=False, num_items_in_batch=1).loss)
        count += int((batch["labels"][:, 1:] >= 0).sum())
    return total / count, count
