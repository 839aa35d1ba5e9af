"""What models and commands need of this package, beside the DataModules. They import nothing deeper."""

from .basics.cache import Cache
from .basics.errors import check_choice, check_count, printable, redact
from .formats.checkpoint import read_checkpoint
from .formats.inputs import read_lines, read_text
from .formats.reading import READING_OPTIONS
from .serving.transformers_models import abilities_of
from .tokenizing.base import same_ids
from .tokenizing.chats.chatting import chatting_with, with_own_template
from .tokenizing.stored import tokenizer_from_state, vocabularies_in
from .training.migrations import check_format
from .training.rank_state import CarriesState
from .training.ranks import from_every_data_rank
from .training.resume import ExactResume
from .training.schedules import updates_after_a_change
from .training.state import RESUME_KEY, stored

__all__ = [
    "READING_OPTIONS",
    "RESUME_KEY",
    "Cache",
    "CarriesState",
    "ExactResume",
    "abilities_of",
    "chatting_with",
    "check_choice",
    "check_count",
    "check_format",
    "from_every_data_rank",
    "printable",
    "read_checkpoint",
    "read_lines",
    "read_text",
    "redact",
    "same_ids",
    "stored",
    "tokenizer_from_state",
    "updates_after_a_change",
    "vocabularies_in",
    "with_own_template",
]
