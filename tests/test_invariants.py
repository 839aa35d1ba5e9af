"""What holds for every DataModule."""

import copy
import multiprocessing
import pickle
import random
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import seed_everything
from support import CHATS, KINDS, MIXTURES, data_of, epoch_of, ids_of, placed, rows_of, write_corpus

from seqfeed.datamodules import DataError, LMBatch

one_corpus = pytest.mark.parametrize("kind", KINDS + CHATS)
any_data = pytest.mark.parametrize("kind", KINDS + CHATS + MIXTURES)


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus()


def served(batches):
    """Each (input, target) that was scored."""
    inputs = (batch.inputs if isinstance(batch, LMBatch) else batch.target_inputs for batch in batches)
    steps = (
        torch.stack([seen[batch.mask], batch.targets[batch.mask]], 1)
        for seen, batch in zip(inputs, batches, strict=True)
    )
    return Counter(map(tuple, torch.cat(list(steps)).tolist()))


def targets_of(batch):
    """Each real row's, as the rows of an unpacked batch are only as wide as their rank needs."""
    return [row[row >= 0].tolist() for row in batch.targets if row.max() >= 0]


def held(data, split):
    records = ids_of(data, split, -1)
    if data.layout.has_chats:  # each is BOS, a line of train.txt or val.txt, and the answer
        prompts = Path(f"{split}.txt").read_text().splitlines()
        records = [ids[len(prompt.split()) :] for ids, prompt in zip(records, prompts, strict=True)]
    return Counter(step for ids in ([records] if not data.layout.has_records else records) for step in pairwise(ids))


@pytest.mark.parametrize("devices", [1, 2, 3, 7])
@pytest.mark.parametrize("split", ["train", "val"])
@one_corpus
def test_ranks_take_equal_steps_and_score_each_target_once(kind, split, devices):
    ranks = [placed(data_of(kind, batch_size=2), rank, devices) for rank in range(devices)]
    loaders = [getattr(data, f"{split}_dataloader")() for data in ranks]
    for _ in range(2):
        steps = list(zip(*loaders, strict=True))
        assert len(steps) == len(loaders[0])
        assert served([batch for step in steps for batch in step]) == held(ranks[0], split)
        for step in steps:
            assert {batch.total_targets for batch in step} == {sum(int(batch.mask.sum()) for batch in step)}


@pytest.mark.parametrize("kind", MIXTURES)
@pytest.mark.parametrize("devices", [2, 3, 6])
def test_ranks_share_out_the_batches_that_one_device_gets(kind, devices):
    loaders = [
        placed(data_of(kind, batch_size=6 // devices), rank, devices).train_dataloader() for rank in range(devices)
    ]
    alone = data_of(kind).train_dataloader()
    for _ in range(2):
        for whole, *step in zip(alone, *loaders, strict=True):
            assert sorted(row for batch in step for row in targets_of(batch)) == sorted(targets_of(whole))
            assert {batch.total_targets for batch in step} == {int(whole.mask.sum())}
            corpora = torch.cat([batch.corpus for batch in step])
            assert sorted(corpora[corpora >= 0].tolist()) == sorted(whole.corpus.tolist())


@any_data
def test_each_epoch_has_a_new_order_that_the_seed_decides(kind):
    loader, again = data_of(kind).train_dataloader(), data_of(kind).train_dataloader()
    epochs = [epoch_of(loader) for _ in range(3)]
    assert epochs == [epoch_of(again) for _ in range(3)]
    other_seed = epoch_of(data_of(kind, seed=1).train_dataloader())
    assert len({str(epoch) for epoch in [*epochs, other_seed]}) == (1 if kind == "stream" else 4)


@one_corpus
def test_evaluation_and_unshuffled_training_repeat_themselves(kind):
    data = data_of(kind, shuffle=False)
    for loader in data.train_dataloader(), data.val_dataloader():
        assert epoch_of(loader) == epoch_of(loader)


@any_data
def test_evaluation_ignores_the_training_options(kind):
    other = data_of(kind, batch_size=3, drop_last=True, seed=5)
    assert epoch_of(other.val_dataloader()) == epoch_of(data_of(kind).val_dataloader())


@pytest.mark.parametrize("kind", KINDS)
def test_what_drop_last_leaves_out_is_counted(kind):
    data = data_of(kind, batch_size=4, drop_last=True)
    batches = list(data.train_dataloader())
    assert not served(batches) - held(data, "train")
    missing = held(data, "train").total() - served(batches).total()
    if data.layout.has_pairs:
        missing = 60 - sum(len(batch.index) for batch in batches)
    assert sum(data.summary()["train"]["left_out"].values()) == missing


@any_data
def test_batches_are_int64_and_never_overwritten(kind):
    kept = [(batch, copy.deepcopy(batch)) for batch in data_of(kind).train_dataloader()]
    for batch, original in kept:
        assert rows_of(batch) == rows_of(original)
        assert {value.dtype for value in vars(batch).values() if torch.is_tensor(value)} <= {torch.int64, torch.bool}


@any_data
def test_writing_to_a_batch_changes_no_other(kind):
    loader, seen = data_of(kind, shuffle=False).train_dataloader(), []
    for batch in loader:
        seen.append(rows_of(batch))
        for value in filter(torch.is_tensor, vars(batch).values()):
            value.zero_()
    untouched = data_of(kind, shuffle=False).train_dataloader()
    assert [seen, epoch_of(loader)] == [epoch_of(untouched), epoch_of(untouched)]


@any_data
def test_no_global_random_state_is_touched(kind):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    list(data_of(kind).train_dataloader())
    assert states() == before


@any_data
def test_a_plain_loop_resumes_at_any_step(kind):
    data, seen, states = data_of(kind), [], []
    for _ in range(2):
        for batch in data.train_dataloader():
            seen.append(rows_of(batch))
            states.append(copy.deepcopy(data.state_dict()))
    for step, state in enumerate(states[:-1], 1):
        resumed = data_of(kind)
        resumed.load_state_dict(state)
        rest = epoch_of(resumed.train_dataloader()) + epoch_of(resumed.train_dataloader())
        assert rest[: len(seen) - step] == seen[step:]


@any_data
def test_a_look_at_a_loaded_position_skips_nothing(kind):
    data = data_of(kind)
    for used in 2, None:
        list(islice(data.train_dataloader(), used))
        looked, unseen = data_of(kind), data_of(kind)
        for each in looked, unseen:
            each.load_state_dict(data.state_dict())
        next(iter(looked.train_dataloader())), next(iter(looked.train_dataloader()))
        for _ in range(2):
            assert epoch_of(looked.train_dataloader()) == epoch_of(unseen.train_dataloader())


@any_data
def test_the_order_follows_seed_everything_and_the_split_does_not(kind):
    def run(global_seed, **options):
        seed_everything(global_seed, verbose=False)
        data = data_of(kind, val=None, **options)
        return epoch_of(data.train_dataloader()), epoch_of(data.val_dataloader()), data.state_dict()

    (first, held_out, state), (second, same_held_out, _) = run(1), run(2)
    assert (first != second or kind == "stream") and held_out == same_held_out
    assert run(2, seed=1)[0] == first and run(1, seed=None)[0] == first
    seed_everything(3, verbose=False)
    resumed, unbroken = data_of(kind, val=None), data_of(kind, val=None, seed=1)
    resumed.load_state_dict(state)
    list(unbroken.train_dataloader())
    assert epoch_of(resumed.train_dataloader()) == epoch_of(unbroken.train_dataloader())


def first_validation(data):
    return epoch_of(data.val_dataloader())


@pytest.mark.posix
@any_data
def test_it_can_be_pickled_or_forked_after_a_read(kind):
    write_corpus("big", count=3000)
    data = data_of(kind, "big")
    expected = first_validation(data)
    list(data.train_dataloader())
    assert len(pickle.dumps(data)) < 6000
    assert first_validation(pickle.loads(pickle.dumps(data))) == expected
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(first_validation, [data]) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_summary_agrees_with_the_batches_and_prints_once(kind, capsys):
    data = data_of(kind)
    data.prepare_data()
    data.prepare_data()
    assert capsys.readouterr().err.count("records") == 1
    figures, batches = data.summary()["train"], list(data.train_dataloader())
    assert (figures["records"], figures["batches"], figures["unknown_rate"]) == (60, len(batches), 0)
    masks = [mask for batch in batches for mask in (batch.mask, getattr(batch, "source_mask", batch.mask))]
    assert figures["padding"] == pytest.approx(
        1 - sum(int(m.sum()) for m in masks) / sum(m.numel() for m in masks), abs=1e-6
    )


@pytest.mark.parametrize(
    "option",
    [{"split": (0.5, 0.1)}, {"eval_batch_size": 0}, {"tokenizer": "words"}, {"encoding": "utf-9"}, {"seed": -1}],
    ids=str,
)
@any_data
def test_a_bad_option_is_named(kind, option):
    with pytest.raises(DataError, match=f"`{next(iter(option))}`"):
        data_of(kind, **option)
