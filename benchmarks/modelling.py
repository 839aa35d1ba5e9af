"""Training and decoding with the reference models, on a GPU if there is one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.profilers import SimpleProfiler
from torch.nn.utils.rnn import pad_sequence

from seqfeed import models
from seqfeed.cli import machine
from seqfeed.datamodules import (
    UNSCORED,
    ChunkDataModule,
    LMBatch,
    PackedDataModule,
    ParallelDataModule,
    StreamDataModule,
)
from seqfeed.models.layers import Dropout

from . import texts
from .delivering import records_of
from .timing import compare

_SENTENCES_A_BATCH = 64


def data_share(folder: Path) -> None:
    plays, wiki = "corpus:tinyshakespeare", "corpus:wikitext-2"
    chars, chunks = (
        StreamDataModule(plays, tokenizer="char", seq_len=32),
        ChunkDataModule(plays, batch_size=12, seq_len=64),
    )
    lines, pairs = PackedDataModule(wiki, seq_len=32), _multi30k()
    sizes = pairs.source_vocab_size, pairs.target_vocab_size
    print("\nShare of Trainer.fit's training time spent fetching and moving batches")
    for model, data, steps in [
        (models.CharRNN(chars.vocab_size), chars, 500),
        (models.LanguageModel(lines.vocab_size, softmax="adaptive"), lines, 100),
        (models.TransformerLM(chunks.vocab_size), chunks, 200),
        (models.Seq2Seq(*sizes), pairs, 50),
        (models.TransformerSeq2Seq(*sizes), pairs, 50),
    ]:
        profiler = SimpleProfiler()
        _fit(model, data, max_steps=steps, profiler=profiler)
        spent = {name.rpartition(".")[2]: sum(times) for name, times in profiler.recorded_durations.items()}
        share = (spent["train_dataloader_next"] + spent["batch_to_device"]) / spent["run_training_epoch"]
        print(f"  {type(model).__name__:38}{share:12.2%}", flush=True)


def packing(folder: Path) -> None:
    for title, path in (
        ("Multi30k's English", texts.standard("multi30k")["target"]),
        ("WikiText-2", texts.standard("wikitext-2")),
    ):
        data = PackedDataModule(path, split=(1, 0, 0), batch_size=_SENTENCES_A_BATCH, min_count=2)
        records = [torch.from_numpy(each) for each in records_of(data, 0) if len(each) > 2]
        # Steps of as many real tokens on both sides, so that the optimizer's share is the same.
        data.seq_len = round(sum(len(record) - 1 for record in records) / len(records))
        steps = 60_000 // (_SENTENCES_A_BATCH * data.seq_len)
        packed = [batch for batch, _ in zip(data.train_dataloader(), range(steps), strict=False)]
        padded = [batch for batch, _ in zip(_padded(records), range(steps), strict=False)]
        model = models.LanguageModel(data.vocab_size, hidden_size=512, num_layers=2, softmax="adaptive")

        def train(batches: list[LMBatch], model: Any = model) -> int:
            _fit(model, iter(batches), max_steps=len(batches))
            return sum(batch.total_targets for batch in batches)

        compare(
            f"A 2 x 512 LSTM on {title}",
            {"packed": partial(train, packed)},
            {"padded": partial(train, padded)},
            "tokens/s",
        )


def beam(folder: Path) -> None:
    data = _multi30k()
    sentences = texts.standard("multi30k", "val")["source"].read_text(encoding="utf-8").splitlines()
    for cls in models.Seq2Seq, models.TransformerSeq2Seq:
        model = cls(data.source_vocab_size, data.target_vocab_size)
        model.to(_fit(model, data, max_epochs=1).strategy.root_device)  # enough to learn when to stop

        def translate(groups: list[list[str]], model: Any = model) -> int:
            return sum(len(model.translate(group, beam_size=5)) for group in groups)

        singly = {"one at a time": partial(translate, [[sentence] for sentence in sentences[::4]])}
        compare(f"{cls.__name__}, beam 5", {"batched": partial(translate, [sentences])}, singly, "sentences/s")


def dropout(folder: Path) -> None:
    data = _multi30k()
    for cls in models.Seq2Seq, models.TransformerSeq2Seq:

        def train(layer: type[torch.nn.Dropout], cls: Any = cls) -> int:
            model = cls(data.source_vocab_size, data.target_vocab_size)
            for module in model.modules():
                if isinstance(module, torch.nn.Dropout):
                    module.__class__ = layer
            return _fit(model, data, max_steps=30).global_step

        ours, theirs = {"our dropout": partial(train, Dropout)}, {"torch's": partial(train, torch.nn.Dropout)}
        compare(f"Training {cls.__name__}", ours, theirs, "steps/s")


def _multi30k() -> ParallelDataModule:
    return ParallelDataModule("corpus:multi30k", min_count=2, batch_size=128)


def _padded(records: list[torch.Tensor]) -> Iterator[LMBatch]:
    for numbers in torch.randperm(len(records)).split(_SENTENCES_A_BATCH):
        inputs = pad_sequence([records[n][:-1] for n in numbers], batch_first=True)
        targets = pad_sequence([records[n][1:] for n in numbers], batch_first=True, padding_value=UNSCORED)
        reset, total = (torch.arange(inputs.shape[1]) == 0).expand_as(inputs), int((targets != UNSCORED).sum())
        yield LMBatch(inputs, targets, reset, total, weight=1 / total)


def _fit(model: Any, data: Any, **options: Any) -> Trainer:
    machine.keep_freed_memory()
    fast = torch.cuda.is_available() or machine.has_fast_bfloat16()
    quiet: dict[str, Any] = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = Trainer(devices=1, precision="bf16-mixed" if fast else "32-true", limit_val_batches=0, **quiet, **options)
    if options.get("profiler"):
        options["profiler"].describe = lambda: None
    trainer.fit(model, data)
    return trainer
