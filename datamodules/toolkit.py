"""What models and commands need of this package, beside the DataModules. They import nothing deeper."""

from .basics.cache import Cache
from .basics.errors import check_choice, check_count, printable, redact
from .formats.checkpoint import read_checkpoint
from .formats.inputs import read_lines, read_text
from .tokenizing.base import same_ids
from .tokenizing.stored import tokenizer_from_state
from .training.position import STATE_FORMAT, check_format
from .training.ranks import from_every_rank

__all__ = [
    "STATE_FORMAT",
    "Cache",
    "check_choice",
    "check_count",
    "check_format",
    "from_every_rank",
    "printable",
    "read_checkpoint",
    "read_lines",
    "read_text",
    "redact",
    "same_ids",
    "tokenizer_from_state",
]
