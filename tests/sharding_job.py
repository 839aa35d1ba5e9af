"""What each of two processes runs for test_sharding.py: sharded models, and signals that reach one rank."""

import os
import pickle
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from lightning.fabric import Fabric
from lightning.fabric.strategies import ModelParallelStrategy as FabricModelParallel
from lightning.pytorch import seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy, ModelParallelStrategy
from support import Recorder, data_of, epoch_of, model_for, trainer_with
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from users_model import At, OnPurpose, UsersModel, fail, save

from seqfeed.datamodules.training.ranks import from_every_rank
from seqfeed.models import LastCheckpoint, PredictionWriter

RANK = int(os.environ.get("LOCAL_RANK", 0))


class Sharded(UsersModel):
    def configure_model(self):
        self.rnn.requires_grad_(False)
        for layer in self.embedding, self.head:
            fully_shard(layer, mesh=self.device_mesh["data_parallel"])


class CpuFSDP(FSDPStrategy):
    """Lightning refuses FSDPStrategy itself without a GPU, and torch runs it on a CPU only when told to."""

    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=torch.device("cpu"), **self.kwargs)


def fit(strategy, make_model, *callbacks, ckpt_path=None, batch_size=3, **options):
    seed_everything(RANK + 10 * bool(ckpt_path), verbose=False)
    run, data = Recorder(), data_of("stream", batch_size=batch_size)
    model = make_model(data)
    trainer = trainer_with(run, *callbacks, strategy=strategy, devices=2, **{"max_epochs": 2} | options)
    with suppress(SystemExit, OnPurpose):
        trainer.fit(model, data, ckpt_path=ckpt_path)
    weights = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in model.parameters()]
    return {"steps": run.steps, "losses": run.losses, "weights": [each.detach().clone() for each in weights]}


def users(data):
    return UsersModel(data.vocab_size, "two")


def sharded():
    def run(*callbacks, **options):
        strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
        return fit(
            strategy,
            lambda data: Sharded(data.vocab_size, "two"),
            *callbacks,
            accumulate_grad_batches=3,
            val_check_interval=4,
            **options,
        )

    keeping = [ModelCheckpoint("sharded", save_top_k=0), LastCheckpoint()]
    unbroken = run(At("on_train_batch_end", 5, save))
    first_epoch = run(*keeping, max_epochs=1, enable_checkpointing=True)
    return {
        "unbroken": unbroken,
        "within a group": run(ckpt_path="saved.ckpt"),
        "first epoch": first_epoch,
        "from last": run(ckpt_path="sharded/last.ckpt"),
        "files": sorted(os.listdir("sharded")),
    }


def flat_sharded():
    def reference(data):
        return model_for(data, transformer=True, dropout=0.0, weight_decay=1.0)

    strategy = CpuFSDP(process_group_backend="gloo")
    clipped = {"gradient_clip_val": 0.05, "limit_val_batches": 1}
    return {"fsdp": fit(strategy, reference, **clipped)["losses"], "ddp": fit("ddp", reference, **clipped)["losses"]}


def tensor_parallel():
    data, writer = data_of("packed"), PredictionWriter()
    model = model_for(data)
    model.configure_model = lambda: None
    trainer_with(writer, strategy=ModelParallelStrategy(1, 2), devices=2).predict(model, data)
    fabric = Fabric(accelerator="cpu", devices=2, strategy=FabricModelParallel(lambda model, mesh: model, 1, 2))
    fabric.launch()
    seed_everything(RANK, verbose=False)
    loader = fabric.setup_dataloaders(data_of("chunk").train_dataloader())
    return {"predictions": writer.predictions, "fabric": epoch_of(loader)}


class Requeuing(LightningEnvironment):
    """Has Lightning's handler save and requeue, as under SLURM."""

    auto_requeue, requeue_signal = True, signal.SIGUSR1


def signalled():
    def from_rank(rank, number):
        return At("on_after_backward", 4, lambda _: rank == RANK and os.kill(os.getpid(), number))

    options, saving = {"accumulate_grad_batches": 3}, lambda: At("on_exception", 1, save)
    results = {"unbroken": fit("ddp", users, **options)}
    fit("ddp", users, from_rank(1, signal.SIGTERM), saving(), **options)
    results["SIGTERM"] = fit("ddp", users, ckpt_path="saved.ckpt", **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning.pytorch.trainer.connectors.signal_connector.SLURMEnvironment", Requeuing)
        strategy = DDPStrategy(cluster_environment=Requeuing())
        fit(strategy, users, from_rank(1, signal.SIGUSR1), default_root_dir="slurm", **options)
    results["SLURM"] = fit("ddp", users, ckpt_path="slurm/hpc_ckpt_1.ckpt", **options)
    fit("ddp", users, At("on_train_batch_start", 5, fail), saving(), **options)
    results["crash"] = fit("ddp", users, ckpt_path="saved.ckpt", **options)
    return results


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo", rank=RANK, world_size=2)
    jobs = signalled, sharded, flat_sharded, tensor_parallel
    results = from_every_rank({job.__name__: job() for job in jobs})
    if RANK == 0:
        Path("sharding.pickle").write_bytes(pickle.dumps(results))
