"""Redraws the manual's pictures from real batches."""

from itertools import islice
from pathlib import Path

from matplotlib.figure import Figure

from seqfeed.cli import main
from seqfeed.cli.picture import draw_layout
from seqfeed.datamodules import ChunkDataModule, PackedDataModule, ParallelDataModule, StreamDataModule

HERE = Path(__file__).parent
WORDS = [" ".join(["word"] * (3 + 7 * n % 11)) for n in range(21)]
PAIRS = [(text, " ".join(["Wort"] * (len(text.split()) + n % 3 - 1))) for n, text in enumerate(WORDS[:16])]
SHAPE = {"split": (1, 0, 0), "batch_size": 4}
LAYOUTS = {
    "Chunks: independent windows, shuffled": ChunkDataModule(WORDS, tokenizer="word", seq_len=12, **SHAPE),
    "Lanes: each row goes on in the next batch": StreamDataModule(WORDS, seq_len=12, **SHAPE),
    "Packed lanes: shuffled sequences, end to end": PackedDataModule(WORDS, seq_len=12, **SHAPE),
    "Buckets: pairs of like length": ParallelDataModule(PAIRS, **SHAPE),
}

figure = Figure(figsize=(9, 5.6), dpi=100, layout="constrained")
for axes, (title, data) in zip(figure.subplots(len(LAYOUTS)), LAYOUTS.items(), strict=True):
    draw_layout(axes, list(islice(data.train_dataloader(), 4)))
    axes.set_title(title, loc="left")
    axes.set_yticks([])
figure.savefig(HERE / "layouts.png")
main(["inspect", "--config=packed_lm", "--data.batch_size=16", "--rows=4", f"--picture={HERE / 'inspect.png'}"])
