"""An array that lies in several files gives what one array would, however it is read."""

import numpy as np
import pytest
from support import write

from seqfeed.datamodules import DataError
from seqfeed.datamodules.basics import spread
from seqfeed.datamodules.basics.cache import stamp_of
from seqfeed.datamodules.basics.spread import Extent, Spread, Watched


def spread_over(values, cuts, watched=False):
    parts = np.split(values, cuts)
    extents = [Extent(write(f"{n}.bin", b"odd" + part.tobytes()), 3, len(part)) for n, part in enumerate(parts)]
    stamps = {each.path: Watched(each.path, stamp_of(each.path)) for each in extents if watched}
    return Spread(extents, values.dtype, values.shape[1:], watched=stamps)


@pytest.mark.parametrize("most_maps", [3, 4096])
@pytest.mark.parametrize("files", [1, 9])
@pytest.mark.parametrize(("dtype", "shape"), [("u1", ()), (">u2", ()), ("f4", (2, 3))])
def test_rows_and_runs_of_any_length_and_place(dtype, shape, files, most_maps, monkeypatch):
    monkeypatch.setattr(spread, "_MOST_MAPS", most_maps)
    draw, size = np.random.default_rng(files), 200_000
    values = draw.integers(1, 250, (size, *shape)).astype(dtype)
    found = spread_over(values, np.sort(draw.integers(size, size=files - 1)))
    padded = np.concatenate([zeros := np.zeros((20_000, *shape), dtype), values, zeros])
    for width in 1, 7, 20_000:
        starts = np.append(draw.integers(size, size=22), [-min(width, 5), size - 1]).reshape(4, 6)
        assert np.array_equal(
            found.reader(starts, width)(slice(1, 4), width), padded[20_000 + starts[1:, :, None] + np.arange(width)]
        )
    lengths = np.append(draw.integers(40, size=500), [0, 40_000])
    starts, at = draw.integers(size - lengths), lengths.cumsum() - lengths
    found.copy_runs(output := np.zeros((lengths.sum(), *shape), dtype), at, starts, lengths)
    assert np.array_equal(output, np.concatenate([values[a : a + n] for a, n in zip(starts, lengths, strict=True)]))
    assert np.array_equal(found[777:150_000], values[777:150_000])


def test_one_of_many_files_that_shrinks_is_an_error_rather_than_a_crash(monkeypatch):
    monkeypatch.setattr(spread, "_SECONDS_BETWEEN_CHECKS", 0)
    found, starts = spread_over(np.arange(90_000), np.arange(1, 9) * 10_000, watched=True), np.array([5, 49_000])
    assert found.rows(starts, 1).ravel().tolist() == [5, 49_000]
    write("4.bin", b"")
    with pytest.raises(DataError, match=r"4.bin changed during the run"):
        found.rows(starts, 1)
    with pytest.raises(DataError, match="shorter than it should be"):
        Spread([Extent("4.bin", 0, 9)], "u1").rows(np.array([8]), 1)
