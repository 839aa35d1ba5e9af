"""Options as signatures, command lines, Hydra and loggers see them."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import hydra
import numpy as np
import pytest
import pytorch_lightning
import torch
import yaml
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import CSVLogger
from support import QUIET, data_of, epoch_of, lines, model_for, sentences, trainer_with, write, write_corpus
from users_model import UsersModel

from seqfeed import datamodules
from seqfeed.cli import main
from seqfeed.datamodules import ChunkDataModule, DataError, ParallelDataModule

OWN_OPTIONS = {
    "Chunk": {"batch_size", "seq_len", "shuffle_split", "eval_stride"},
    "Stream": {"batch_size", "seq_len"},
    "Packed": {"batch_size", "seq_len", "separator", "whole", "max_len"},
    "Chat": {"batch_size", "seq_len", "template", "loss_on", "pack"},
    "Parallel": {"batch_size", "max_tokens", "max_len", "max_ratio"},
    "Binned": {"batch_size", "max_tokens", "max_len", "max_ratio", "min_bin_tokens"},
    "HDF5": {"max_len", "max_ratio", "start_symbol"},
}


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus()


@pytest.mark.parametrize("name", OWN_OPTIONS)
def test_the_signature_and_the_help_list_every_option_with_its_type(name, capsys):
    cls = getattr(datamodules, f"{name}DataModule")
    options = inspect.signature(cls).parameters
    assert options.keys() - inspect.signature(datamodules.TextDataModule).parameters.keys() == OWN_OPTIONS[name]
    assert {"train", "split", "cache_dir"} <= options.keys()
    assert not [
        each for each in options.values() if each.annotation in (Any, each.empty) or each.kind is each.VAR_KEYWORD
    ]
    with pytest.raises(SystemExit):
        main(["fit", "--data.help", cls.__name__])
    shown = capsys.readouterr().out
    assert all(f"--data.{option} " in shown or f".{option} " in shown for option in options)
    assert all(f"\n    {option}: " in cls.__init__.__doc__ for option in options) and "Rarer tokens" in shown
    with pytest.raises(TypeError, match=f"{name}DataModule.*'batchsize'"):
        cls("train.txt", batchsize=3)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("a.json", "a.json"),
        ("2024", "2024"),
        ("texts/*.txt", "texts/*.txt"),
        ("[a.json, b.txt]", ["a.json", "b.txt"]),
        ("{source: a.json, target: [b.txt]}", {"source": "a.json", "target": ["b.txt"]}),
    ],
)
def test_a_stock_parser_passes_locations_on_as_they_are(given, expected):
    write("a.json", '{"source": "elsewhere"}')
    parser = LightningArgumentParser()
    parser.add_lightning_class_args(datamodules.TextDataModule, "data", subclass_mode=True)
    options = parser.parse_args(["--data=ParallelDataModule", f"--data.train={given}", f"--data.vocab={given}"])
    assert options.data.init_args.train == expected
    assert options.data.init_args.vocab == expected or isinstance(expected, list)


def test_an_option_for_pairs_is_refused_elsewhere():
    with pytest.raises(DataError, match="`shared_vocab` is for pairs"):
        data_of("chunk", shared_vocab=True)


def test_hydra_and_numpy_values_mean_what_plain_ones_do():
    options = {"split": [0.8, 0.1, 0.1], "batch_size": 2, "max_vocab": 9}
    sides = {"source": ["train.txt", "val.txt"], "target": ["train.target.txt", "val.target.txt"]}
    for name, train in ("ChunkDataModule", sides["source"]), ("ParallelDataModule", sides):
        cls = getattr(datamodules, name)
        expected = epoch_of(cls(train, **options).train_dataloader())
        made = hydra.utils.instantiate({"_target_": f"seqfeed.datamodules.{name}", "train": train, **options})
        numbers = cls(train, split=np.array([0.8, 0.1, 0.1]), batch_size=np.int32(2), max_vocab=np.int64(9))
        for data in made, numbers:
            assert epoch_of(data.train_dataloader()) == expected
            torch.save([data.state_dict(), dict(data.hparams)], "state.pt")
            assert torch.load("state.pt", weights_only=True)[1]["max_vocab"] == 9


def test_the_options_reach_the_logger_and_come_back_from_a_checkpoint():
    data, logger = data_of("chunk", tokenizer="char", test=sentences(9), cache_dir=Path("mine")), CSVLogger(".")
    trainer = trainer_with(max_steps=2, logger=logger)
    trainer.fit(model_for(data), data)
    trainer.save_checkpoint("a.ckpt")
    logged = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert {"train": "./train.txt", "seq_len": 8, "cache_dir": "mine", "hidden_size": 16}.items() <= logged.items()
    assert "test" not in logged and data.hparams.batch_size == 6
    loaded = ChunkDataModule.load_from_checkpoint("a.ckpt", weights_only=True)
    assert epoch_of(loaded.train_dataloader()) == epoch_of(data_of("chunk", tokenizer="char").train_dataloader())[2:]


def test_credentials_and_objects_stay_out_of_the_hyperparameters():
    sides = {"source": ["https://me:hunter2@example.com/a.de?token=hunter2"], "target": "a.en"}
    data = ParallelDataModule(sides, val=[("a", "b")], vocab=data_of("chunk").tokenizer)
    assert data.hparams.train == {"source": ["https://example.com/a.de"], "target": "a.en"}
    assert not {"val", "vocab"} & data.hparams.keys()


def test_a_model_may_have_hyperparameters_of_the_same_names():
    class Namesake(UsersModel):
        def __init__(self, seq_len, batch_size):
            super().__init__(16)
            self.save_hyperparameters()

    logger = CSVLogger(".")
    trainer_with(max_steps=1, logger=logger).fit(Namesake(seq_len=512, batch_size=6), data_of("chunk"))
    logged = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert (logged["seq_len"], logged["data/seq_len"], logged["batch_size"]) == (512, 8, 6)


@pytest.mark.parametrize("kind", ["chunk", "parallel"])
def test_logging_over_an_epoch_warns_of_nothing(kind):
    data = data_of(kind)
    model = model_for(data)
    model.validation_step = lambda batch, batch_idx: model.log("rows", float(len(batch.targets)), on_epoch=True)
    model.on_validation_epoch_end = lambda: None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (scores,) = trainer_with().validate(model, data, verbose=False)
    rows = [len(batch.targets) for batch in data.val_dataloader()]
    assert scores["rows"] == pytest.approx(np.average(rows, weights=rows))
    assert not [each for each in caught if "batch_size" in str(each.message) or "__len__" in str(each.message)]


@pytest.mark.parametrize("by_name", [False, True])
def test_the_trainer_of_the_other_package_is_named(by_name):
    class Model(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    data = ChunkDataModule(write("a.txt", lines(sentences(99))))
    with pytest.raises(DataError, match=r"from lightning.pytorch, not pytorch_lightning"):
        trainer = pytorch_lightning.Trainer(max_steps=1, **QUIET)
        trainer.fit(Model(), datamodule=data) if by_name else trainer.fit(Model(), data)
