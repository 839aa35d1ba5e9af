"""Text DataModules for PyTorch Lightning."""

from .base import TextDataModule
from .basics.errors import DataError
from .binned import BinnedDataModule
from .chat import ChatDataModule
from .chunk import ChunkDataModule
from .formats.lua import torch7
from .formats.memory import Texts
from .hdf5 import HDF5DataModule
from .packed import PackedDataModule
from .parallel import ParallelDataModule
from .serving.batches import UNSCORED, LMBatch, PairBatch
from .stream import StreamDataModule
from .tokenizing.base import Tokenizer
from .tokenizing.stored import load_tokenizer

__all__ = [
    "UNSCORED",
    "BinnedDataModule",
    "ChatDataModule",
    "ChunkDataModule",
    "DataError",
    "HDF5DataModule",
    "LMBatch",
    "PackedDataModule",
    "PairBatch",
    "ParallelDataModule",
    "StreamDataModule",
    "TextDataModule",
    "Texts",
    "Tokenizer",
    "load_tokenizer",
    "torch7",
]
