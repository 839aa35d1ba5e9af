import gzip
import json
import random
import struct
from contextlib import suppress

import numpy as np
import pytest
from support import REFERENCE, WHOLE, needs_shared, texts_of, write
from torch7_writer import TYPES, Saved

from seqfeed.datamodules import DataError, StreamDataModule, torch7


def sample():
    storage = np.arange(12)
    table = {
        "rows": (storage, [3, 4], [4, 1], 1),
        "column": (storage, [3], [4], 2),
        1: "é\n",
        2.5: True,
        "x": np.ones(2),
    }
    table["self"] = table
    return table


def load(data):
    return torch7.load(write("a.t7", data))


both_modes = pytest.mark.parametrize("ascii", [False, True])


@both_modes
def test_views_share_their_storage_and_references_their_object(ascii):
    table = load(Saved(sample(), ascii).data)
    assert table["self"] is table and (table[1], table[2.5]) == ("é\n", True)
    assert table["column"].tolist() == [1, 5, 9] and np.shares_memory(table["column"], table["rows"])


@both_modes
def test_every_truncation_is_an_error(ascii):
    data = Saved(sample(), ascii).data
    for length in range(len(data)):
        with pytest.raises(DataError, match=r"a.t7 can't be read"):
            load(data[:length])


@both_modes
def test_damage_gives_an_error_or_tensors_inside_the_file(ascii):
    data, draw, survived = Saved(sample(), ascii).data, random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(data)
        for _ in range(draw.randint(1, 3)):
            damaged[draw.randrange(len(data))] = draw.choice([0, 1, 4, 10, 45, 57, 127, 128, 255, draw.randrange(256)])
        with suppress(DataError):
            table = load(bytes(damaged))
            survived += 1
            for array in table.values():
                if isinstance(array, np.ndarray) and array.size:
                    low, high = np.lib.array_utils.byte_bounds(array)
                    assert high - low <= 12 * 8
    assert 0 < survived < 2000


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack("<3i", 8, 1, 0), "Lua function"),
        (struct.pack("<3i", 3, 1, 2**31 - 1), "too short"),
        (b"".join(struct.pack("<4id", 3, n, 1, 1, 1) for n in range(1, 5000)), "nested"),
        (Saved((np.arange(4), [5], [1], 1)).data, "outside its storage"),
        (Saved((np.arange(4), [2], [-1], 1)).data, "outside its storage"),
        (Saved((np.arange(4), [2**40, 2**40], [0, 0], 1)).data, "sizes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_data_is_refused(data, cause):
    with pytest.raises(DataError, match=cause):
        load(data)


def test_ids_must_fit_their_dictionary_and_their_file():
    vocab = write("vocab.t7", Saved({"a": 1, "b": 2}).data)

    def opened(*view):
        return texts_of(StreamDataModule(write("data.t7", Saved(view).data), vocab=vocab, **WHOLE))

    assert opened(np.array([2, 1, 2], np.uint8), [3], [1], 1) == "bab"
    with pytest.raises(DataError, match=r"data.t7 holds the id 3"):
        opened(np.array([2, 3, 2], np.uint8), [3], [1], 1)
    with pytest.raises(DataError, match="far larger than the file"):
        opened(np.array([1], np.uint8), [2**45], [0], 1)


def check_described(value, described, seen):
    if isinstance(described, str):
        assert value.encode(errors="surrogateescape") == described.encode("latin-1")
    elif not isinstance(described, dict):
        assert value == described and isinstance(value, bool) == isinstance(described, bool)
    elif "ref" in described:
        assert value is seen[described["ref"]]
    elif "value" in described:
        assert str(value) == described["value"]
    elif "items" in described:
        seen[described["id"]] = value
        items = dict(enumerate(value, 1)) if described["type"] == "tds.Vec" else value
        assert len(items) == len(described["items"]) and getattr(value, "class_name", "tds.Vec") == described["type"]
        for key, item in described["items"]:
            key = key.encode("latin-1").decode(errors="surrogateescape") if isinstance(key, str) else key
            check_described(items[key], item, seen)
    else:
        seen[described["id"]] = value
        assert described["type"].startswith(f"torch.{TYPES[value.dtype.name]}")
        assert list(value.shape) == (described.get("size") or [len(described["values"])])
        np.testing.assert_array_equal(value.ravel(), np.array(described["values"], value.dtype))


@needs_shared
@pytest.mark.parametrize("folder", ["t7_format", "word_dataset", "mixer", "multi_sequence", "char_rnn"])
def test_reference_files_read_as_torch7_read_them(folder):
    contents = json.loads(gzip.decompress((REFERENCE / folder / "contents.json.gz").read_bytes()))
    files = {path.relative_to(REFERENCE / folder).as_posix() for path in (REFERENCE / folder).rglob("*.t*7")}
    assert files == contents.keys()
    for name, described in contents.items():
        check_described(torch7.load(REFERENCE / folder / name), described, {})
