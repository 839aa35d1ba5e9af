"""Draws a split: its lengths, its padding, and how its first batches are laid out."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from seqfeed.datamodules import LMBatch, TextDataModule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GAP, _PADDING, _TOKEN, _RESET, _TARGET = range(5)
_COLOURS = ("white", "#d9d9d9", "#6baed6", "#08306b", "#fdae6b")
_ROWS_DRAWN, _STEPS_MEASURED, _TOKENS_MEASURED = 64, 2000, 10_000_000
_STRETCHES_MEASURED, _STRETCH, _CORPORA_MEASURED = 1000, 1000, 30


def draw(data: TextDataModule, split: str, batches: list[Any]) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6.5), dpi=110, layout="constrained")
    axes = figure.subplot_mosaic([["lengths", "padding"], ["layout", "layout"]])
    figure.suptitle(f"{type(data).__name__}, {split}")

    found = [_lengths(data, part) for part in data.parts(split)[:_CORPORA_MEASURED]]
    lengths = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    longest = max(int(values.max(initial=1)) for values in lengths.values())
    bins = np.arange(0, longest + 2 * (width := -(-longest // 80)), width) - 0.5
    for (name, values), colour in zip(lengths.items(), (_COLOURS[_TOKEN], _COLOURS[_TARGET]), strict=False):
        axes["lengths"].hist(values, bins.tolist(), alpha=0.75, label=name, color=colour)
    axes["lengths"].set(title="Lengths", xlabel="tokens", ylabel="count")
    axes["lengths"].legend()

    shares = [100 * (_cells(batch) == _PADDING).mean() for batch in islice(data.preview(split), _STEPS_MEASURED)]
    axes["padding"].plot(shares, ".", color=_COLOURS[_RESET], markersize=4, clip_on=False)
    title = f"Padding: {data.summary(split)[split]['padding']:.2%} of the epoch"
    axes["padding"].set(title=title, xlabel="batch", ylabel="% unscored or padded", ylim=(0, 1.1 * max(*shares, 1)))

    draw_layout(axes["layout"], batches)
    axes["layout"].set(title="The first batches", ylabel="row")
    return figure


def draw_layout(axes: Any, batches: list[Any]) -> None:
    """The batches side by side, one cell for each token."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    grids = [_cells(batch)[:_ROWS_DRAWN] for batch in batches]
    height, gap = max(map(len, grids)), max(grids[0].shape[1] // 20, 1)
    grids = [np.pad(grid, ((0, height - len(grid)), (0, gap)), constant_values=_GAP) for grid in grids]
    axes.imshow(
        np.hstack(grids), cmap=ListedColormap(_COLOURS), vmin=-0.5, vmax=4.5, aspect="auto", interpolation="none"
    )
    if height <= 16:
        axes.hlines(np.arange(height) + 0.5, *axes.get_xlim(), color=_COLOURS[_GAP], linewidth=1)
    widths = np.array([grid.shape[1] for grid in grids])
    axes.set_xticks(widths.cumsum() - (widths + gap + 1) / 2, [f"batch {step}" for step in range(len(grids))])
    names = (
        {_TOKEN: "token", _RESET: "reset"} if isinstance(batches[0], LMBatch) else {_TOKEN: "source", _TARGET: "target"}
    )
    keys = [Patch(color=_COLOURS[kind], label=name) for kind, name in {**names, _PADDING: "padding"}.items()]
    axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _cells(batch: Any) -> NDArray[Any]:
    if isinstance(batch, LMBatch):
        return np.where(batch.mask.numpy(), np.where(batch.reset.numpy(), _RESET, _TOKEN), _PADDING)
    sides = (batch.source_mask, _TOKEN), (batch.mask, _TARGET)
    return np.hstack([np.where(real.numpy(), kind, _PADDING) for real, kind in sides])


def _lengths(data: TextDataModule, part: Any) -> dict[str, NDArray[Any]]:
    tokenizer = data.tokenizers[0]
    if data.layout.has_records:
        names = ("sources", "targets") if data.layout.has_pairs else ("records",)
        starts = np.arange(0, part.places, max(part.places // _STRETCHES_MEASURED, _STRETCH))
        sample = part.block(starts, np.minimum(starts + _STRETCH, part.places))
        return dict(zip(names, sample.text_lengths(), strict=False))
    starts, counts = part.spans(joined=False)
    ids = part.corpora[0].ids[starts[0] : min(starts[-1] + counts[-1] + 1, starts[0] + _TOKENS_MEASURED)]
    ends = np.flatnonzero(ids == tokenizer.line_end_id)
    name = "documents" if tokenizer.has_documents else "lines"
    return {name: np.diff(ends, prepend=-1) - 1 if len(ends) else np.array([len(ids)])}
