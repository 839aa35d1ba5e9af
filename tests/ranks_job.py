"""What each process of test_devices.py runs: many cases, so that they share one start."""

import os
import pickle
import sys
from pathlib import Path

import torch
from lightning.fabric import Fabric
from small_transformers import Tuning, tiny
from support import CHATS, KINDS, Recorder, Saver, data_of, epoch_of, model_for, sentences, trainer_with

from seqfeed.datamodules import DataError, ParallelDataModule
from seqfeed.datamodules.training.ranks import from_every_rank
from seqfeed.models import PredictionWriter

TOTAL_BATCH = 6
MIXED = ["mixed whole", "mixed parallel"]
LEVEL = {"max_epochs": 2, "limit_val_batches": 0}


def fit(kind, placement, folder, moment=None, ckpt_path=None, dropout=0.0, **options):
    devices = placement.get("devices", 1) * placement.get("num_nodes", 1)
    data, run = data_of(kind, batch_size=TOTAL_BATCH // devices), Recorder()
    model = model_for(data, transformer=kind in ("whole", "binned"), dropout=dropout)
    # Plain SGD, because Adam would hide a wrong scale of the gradient.
    model.configure_optimizers = lambda: torch.optim.SGD(model.parameters(), 0.3)
    torch.manual_seed(int(os.environ.get("LOCAL_RANK", 0)) + 100 * bool(ckpt_path))
    trainer_with(run, Saver(moment, run, folder), **LEVEL, **placement, **options).fit(model, data, ckpt_path=ckpt_path)
    return {"batches": run.batches, "weights": model.state_dict()}


def fit_transformers(kind, architecture, placement):
    """Alone it takes whole updates, and with others it accumulates each from two batches too."""
    devices = placement.get("devices", 1) * placement.get("num_nodes", 1)
    accumulated = 2 if devices > 1 or kind == "parallel" else 1
    data = data_of(kind, batch_size=2 * TOTAL_BATCH // (devices * accumulated))
    model = Tuning(tiny(architecture))
    trainer_with(max_epochs=1, limit_val_batches=0, accumulate_grad_batches=accumulated, **placement).fit(model, data)
    return {"weights": model.state_dict()}


def evaluate(data, placement, path=None):
    model, writer = model_for(data), PredictionWriter(path)
    if data.layout.has_pairs:  # a model that writes the start of what it reads, so that BLEU has something to count
        model.search = lambda source, lengths: [
            row[:length][:-2].tolist() for row, length in zip(source, lengths, strict=True)
        ]
    trainer = trainer_with(writer, **placement)
    scores = trainer.validate(model, data, verbose=False)[0] | trainer.test(model, data, verbose=False)[0]
    trainer.predict(model, data)
    return {"scores": scores, "predictions": writer.predictions}


def copying(count):
    pairs = [(text, text) for text in ["w1 w2 w3 w4 w5", "w6", "w7 w8 w9", *sentences(8)]]
    return ParallelDataModule(pairs, val=pairs[:count], test=pairs[:count], predict=[text for text, _ in pairs[:count]])


def every_case(placement, name):
    results = {}
    for kind in KINDS + CHATS + MIXED:
        results["fit", kind] = fit(kind, placement, f"{name}/{kind}", "step" if kind == "packed" else None)
        results["evaluate", kind] = evaluate(data_of(kind), placement)
    for kind, architecture in ("chat", "llama"), ("parallel", "t5"):
        results["fit", architecture] = fit_transformers(kind, architecture, placement)
    for count in 1, 3, 5:
        results["evaluate", count] = evaluate(copying(count), placement)
    results["fit", "accumulating"] = fit("packed", placement, f"{name}/accumulating", "step", accumulate_grad_batches=3)
    for kind, batches in ("stream", 1), ("packed", 3), ("budget", 1), ("mixed whole", 2):
        options = {"dropout": 0.3, "accumulate_grad_batches": batches}
        results["unbroken", kind] = fit(kind, placement, f"{name}/dropout/{kind}", "step", **options)
        results["resumed", kind] = fit(kind, placement, None, ckpt_path=f"{name}/dropout/{kind}/4.ckpt", **options)
    return results


def with_others(placement, name):
    results = every_case(placement, name)
    results["from one device"] = fit("packed", placement, None, ckpt_path="alone/packed/4.ckpt")
    fabric = Fabric(accelerator="cpu", **placement)
    fabric.launch()
    results["fabric"] = epoch_of(fabric.setup_dataloaders(data_of("chunk", batch_size=1).train_dataloader()))
    other = "other" if torch.distributed.get_rank() else "."
    try:
        trainer_with(max_steps=1, **placement).fit(model_for(data_of("stream")), data_of("stream", other))
    except DataError as error:
        results["refusal"] = str(error)
    return results


def spawned(placement, name):
    data, results = data_of("stream", batch_size=TOTAL_BATCH // placement["devices"]), {}
    list(data.val_dataloader())
    model = model_for(data, dropout=0.0)
    trainer_with(**LEVEL, **placement).fit(model, data)
    results["weights"], results["sample"] = model.state_dict(), model.generate("w1", 3)
    trainer_with(PredictionWriter(f"{name}.txt"), **placement).predict(model_for(data), data)
    return results


if __name__ == "__main__":
    name, strategy, devices, nodes = sys.argv[1:]
    placement = {"strategy": strategy, "devices": int(devices), "num_nodes": int(nodes)}
    results = from_every_rank((spawned if strategy == "ddp_spawn" else with_others)(placement, name))
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
        Path(f"{name}.pickle").write_bytes(pickle.dumps(results))
