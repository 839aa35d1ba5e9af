import random
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import CORPORA, WHOLE, needs_shared, sequences_in, texts_of, write

from seqfeed.datamodules import DataError, PackedDataModule
from seqfeed.datamodules.plans.packing import filled_rows


def case(seed):
    draw = random.Random(seed)
    lengths = [draw.choice([2, 3, draw.randint(2, 12), draw.randint(2, 90)]) for _ in range(draw.randint(1, 40))]
    records = [list(range(100 * n, 100 * n + length)) for n, length in enumerate(lengths)]
    return records, {"batch_size": draw.randint(1, 6), "seq_len": draw.randint(2, 40), **WHOLE}


@pytest.mark.parametrize("separator", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_lanes_hold_each_sequence_once_with_padding_only_at_their_ends(seed, separator):
    records, options = case(seed)
    data = PackedDataModule(records, separator=separator, **options)
    loader = data.train_dataloader()
    for _ in range(3):
        batches = list(loader)
        assert len(batches) == len(loader)
        assert sorted(sequences_in(batches)) == [list(pairwise(record)) for record in records]
        mask, reset, inputs = (
            torch.cat([getattr(b, name) for b in batches], 1) for name in ("mask", "reset", "inputs")
        )
        if separator:
            assert not mask[reset.roll(-1, 1)].any() and (inputs[~mask] == data.tokenizer.pad_id).all()
            mask = mask | reset.roll(-1, 1)
        assert (mask[:, :-1] >= mask[:, 1:]).all()


@pytest.mark.parametrize("seed", range(25))
def test_whole_rows_cut_only_what_is_longer_than_a_window(seed):
    records, options = case(seed)
    width, loader = options["seq_len"], PackedDataModule(records, whole=True, **options).train_dataloader()
    steps = [list(pairwise(record)) for record in records]
    expected = [each[start : start + width] for each in steps for start in range(0, len(each), width)]
    for _ in range(2):
        assert sorted(piece for batch in loader for piece in sequences_in([batch])) == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_vectors_keep_their_type_and_come_with_a_mask(dtype):
    records = [torch.randn(length, 2, 3).to(dtype) for length in (4, 2, 9, 1, 5)]
    data = PackedDataModule(records, batch_size=2, seq_len=4, separator=True, **WHOLE)
    batches = list(data.train_dataloader())
    assert all(b.inputs.dtype == b.targets.dtype == dtype and not b.inputs[~b.mask].any() for b in batches)
    assert sorted(sequences_in(batches)) == sorted(list(pairwise(r.tolist())) for r in records if len(r) > 1)
    assert data.summary()["train"]["left_out"] == {"sequences too short for a target": 1}


def test_blank_and_long_lines_are_counted_and_evaluation_keeps_the_long():
    path = write("a.txt", "a b\n\n  \nc d e f\na\n")
    data = PackedDataModule(path, val=path, max_len=3, batch_size=1)
    assert data.summary()["train"]["left_out"] == {"blank lines": 2, "records longer than max_len": 1}
    assert sorted(map(len, sequences_in(list(data.val_dataloader())))) == [2, 3, 5]


def test_a_file_can_be_one_record():
    write("books/1.txt", "a\nb\n"), write("books/2.txt", "c")
    assert texts_of(PackedDataModule("books", record="file", tokenizer="char", **WHOLE)) == ["a\nb", "c"]


def test_a_drawn_split_keeps_copies_together_and_depends_on_its_seed_alone():
    records = [f"sentence {n % 150}" for n in range(400)]
    data = PackedDataModule(records, tokenizer="char")
    train, val, test = (texts_of(data, split) for split in ("train", "val", "test"))
    assert sorted(train + val + test) == sorted(records) and 15 <= len(val) <= 25
    assert not set(train) & set(val + test) and not set(val) & set(test)
    assert texts_of(PackedDataModule(records, tokenizer="byte", seed=4), "val") == val
    assert texts_of(PackedDataModule(records, tokenizer="char", split_seed=1), "val") != val


def test_items_of_mixed_kinds_are_refused():
    with pytest.raises(DataError, match="Item 1"):
        PackedDataModule([np.arange(3), np.ones((3, 2))], **WHOLE).train_dataloader()


@needs_shared
@pytest.mark.parametrize(("whole", "least"), [(False, 0.99), (True, 0.98)])
def test_wikitext_packs_tightly(whole, least):
    loader = PackedDataModule(CORPORA / "wikitext-2/train.txt", whole=whole, **WHOLE).train_dataloader()
    assert sum(int(batch.mask.sum()) for batch in loader) >= least * len(loader) * 32 * 128


@pytest.mark.parametrize("seed", range(20))
def test_tight_rows_hold_everything_in_no_more_rows(seed):
    draw = np.random.default_rng(seed)
    width = int(draw.integers(1, 300))
    sizes = draw.integers(max(width // int(draw.integers(2, 9)), 1), width // int(draw.integers(1, 3)) + 2, 400).clip(
        1, width
    )
    rows = filled_rows(sizes, width, tightly=True)
    assert 0 < np.bincount(rows, sizes).min() <= np.bincount(rows, sizes).max() <= width
    assert rows.max() <= filled_rows(sizes, width).max()
