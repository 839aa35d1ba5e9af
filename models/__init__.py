"""Reference models, and the pieces that make any LightningModule's scores, state and predictions exact."""

from seqfeed.datamodules.toolkit import ExactResume

from .averaging import average_checkpoints
from .last_checkpoint import LastCheckpoint
from .loading import load_model
from .loss import weighted_loss
from .metrics import TokenScores, TranslationScores
from .pace import Pace
from .predictions import HypothesisWriter, PredictionWriter
from .pretrained_lm import PretrainedLM
from .recurrent_lm import CharRNN, LanguageModel
from .sampling import Sampling
from .selecting import BestCheckpoints, Patience
from .seq2seq import Seq2Seq
from .state import StateCarrier
from .transformer_lm import TransformerLM
from .transformer_seq2seq import TransformerSeq2Seq

__all__ = [
    "BestCheckpoints",
    "CharRNN",
    "ExactResume",
    "HypothesisWriter",
    "LanguageModel",
    "LastCheckpoint",
    "Pace",
    "Patience",
    "PredictionWriter",
    "PretrainedLM",
    "Sampling",
    "Seq2Seq",
    "StateCarrier",
    "TokenScores",
    "TransformerLM",
    "TransformerSeq2Seq",
    "TranslationScores",
    "average_checkpoints",
    "load_model",
    "weighted_loss",
]
