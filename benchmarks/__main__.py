"""python -m benchmarks [JOB ...]"""

import argparse
import logging
import os
import tempfile
import warnings
from pathlib import Path

from seqfeed.datamodules.basics.cache import Cache

from . import (
    chats,
    commands,
    decoding,
    delivering,
    interfaces,
    mixing,
    modelling,
    preparing,
    quality,
    reading,
    scaling,
    subwords,
)

JOBS = {
    "words": preparing.words,
    "characters": preparing.characters,
    "pretrained": subwords.pretrained,
    "pipelines": subwords.pipelines,
    "bpe": subwords.bpe,
    "tables": preparing.tables,
    "formats": reading.formats,
    "windows": delivering.windows,
    "pairs": delivering.pairs,
    "packers": delivering.packers,
    "mixed": mixing.mixed_rows,
    "mixed-pairs": mixing.mixed_pairs,
    "corpora": mixing.many_corpora,
    "chats": chats.preparing,
    "records": scaling.many_records,
    "added": scaling.added_file,
    "files": scaling.small_files,
    "workers": scaling.two_workers,
    "billion": scaling.billion_tokens,
    "import": scaling.importing,
    "share": modelling.data_share,
    "packing": modelling.packing,
    "beam": modelling.beam,
    "generating": decoding.generating,
    "translating": decoding.translating,
    "dropout": modelling.dropout,
}
LONG_JOBS = {
    "interfaces": interfaces.interfaces,
    "commands": commands.commands,
    "tuning": chats.tuning,
    "learning": chats.learning,
    "quality": quality.tuned_configs,
}

parser = argparse.ArgumentParser(description="Times seqfeed and its alternatives in turn, and prints the ratios.")
parser.add_argument("jobs", nargs="*", help=f"Any of {', '.join(JOBS | LONG_JOBS)}. By default all but the last five.")
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
os.environ["SEQFEED_CORPORA"] = os.environ.get("SEQFEED_CORPORA") or str(Cache().root / "corpora")
for name in parser.parse_args().jobs or JOBS:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SEQFEED_CACHE"] = f"{folder}/cache"
        (JOBS | LONG_JOBS)[name](Path(folder))
