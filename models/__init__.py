"""Reference models, and the pieces that make any LightningModule's scores, state and predictions exact."""

from seqfeed.datamodules.toolkit import ExactResume

from .loading import load_model
from .loss import weighted_loss
from .metrics import TokenScores, TranslationScores
from .predictions import PredictionWriter
from .pretrained_lm import PretrainedLM
from .recurrent_lm import CharRNN, LanguageModel
from .seq2seq import Seq2Seq
from .state import StateCarrier
from .transformer_lm import TransformerLM
from .transformer_seq2seq import TransformerSeq2Seq

__all__ = [
    "CharRNN",
    "ExactResume",
    "LanguageModel",
    "PredictionWriter",
    "PretrainedLM",
    "Seq2Seq",
    "StateCarrier",
    "TokenScores",
    "TransformerLM",
    "TransformerSeq2Seq",
    "TranslationScores",
    "load_model",
    "weighted_loss",
]
