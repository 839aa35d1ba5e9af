"""Resumed runs that change course."""

from collections import Counter
from itertools import chain, islice

import pytest
import torch
from support import (
    MIXTURES,
    Recorder,
    Saver,
    data_of,
    epoch_of,
    lines,
    model_for,
    placed,
    rows_of,
    sentences,
    trainer_with,
    write,
    write_corpus,
)
from test_mixtures import documents, endless, rows, served_by_corpus, token_shares

from seqfeed.datamodules import ChunkDataModule, DataError, PackedDataModule, StreamDataModule, Texts
from seqfeed.datamodules.plans import blocks
from seqfeed.models import TransformerLM


@pytest.fixture(autouse=True)
def corpus(own_folder):
    write_corpus(count=45)


def fit(data, accumulated, path=None, folder=".", **options):
    run, model = Recorder(), model_for(data, transformer=True, dropout=0.0)
    model.configure_optimizers = lambda: torch.optim.SGD(model.parameters(), 0.3, momentum=0.5)
    run.model, run.saver = model, Saver("step" if folder else None, run, folder)
    run.trainer = trainer_with(run, run.saver, **{"max_epochs": 2, "accumulate_grad_batches": accumulated, **options})
    run.trainer.fit(model, data, ckpt_path=path)
    return run


def updates_of(run):
    """The rows of each update, by its number."""
    updates = {}
    for step in run.steps:
        updates.setdefault(step.global_step, []).extend(step.rows)
    return updates


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        *((kind, (8, 2), (4, 4)) for kind in ("chunk", "whole", "parallel", "binned", "unpacked", *MIXTURES)),
        ("chunk", (4, 4), (8, 2)),
        ("mixed whole", (6, 2), (4, 3)),
    ],
    ids=str,
)
def test_smaller_batches_with_more_accumulated_take_the_same_updates(kind, before, after):
    unbroken = fit(data_of(kind, batch_size=before[0]), before[1], limit_val_batches=0)
    steps = len(unbroken.steps) // 2
    for seen in 2, 3, steps:
        resumed = fit(data_of(kind, batch_size=after[0]), after[1], f"{seen}.ckpt", None, limit_val_batches=0)
        (first, rest), *others = updates_of(resumed).items()
        assert (
            others == list(updates_of(unbroken).items())[first + 1 :]
            and updates_of(unbroken)[first][-len(rest) :] == rest
        )
        assert before != (8, 2) or list(chain(*resumed.batches)) == list(chain(*unbroken.batches[seen:]))
        torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=2e-4, rtol=0)


def test_a_regrouped_run_resumes_validates_and_regroups_again(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_RECORDS", 16)
    unbroken = fit(data_of("whole", batch_size=8), 1, folder="8")
    second = fit(data_of("whole", batch_size=4), 2, "8/1.ckpt", "4")
    assert [step for step, _ in second.validations] == [step for step, _ in unbroken.validations]
    assert fit(data_of("whole", batch_size=4), 2, "4/3.ckpt", None).losses == second.losses[3:]
    for size, accumulated in (2, 4), (8, 1):
        third = fit(data_of("whole", batch_size=size), accumulated, "4/4.ckpt", None)
        assert list(chain(*third.batches)) == list(chain(*unbroken.batches[3:]))


@pytest.mark.parametrize(("kind", "accumulated"), [("stream", 4), ("packed", 4), ("chunk", 3), ("mixed whole", 2)])
def test_other_updates_and_lanes_need_the_option(kind, accumulated):
    fit(data_of(kind, batch_size=4), 2, max_steps=1)
    with pytest.raises(DataError, match=r"batch_size x devices was 4 and is now 2.*allow_changes=True"):
        fit(data_of(kind, batch_size=2), accumulated, "2.ckpt")
    resumed = fit(data_of(kind, batch_size=2, allow_changes=True), accumulated, "2.ckpt", None, max_steps=3)
    assert resumed.steps[0].global_step == 1 and resumed.trainer.global_step == 3


def after(data, steps):
    """The batches so far, and the state."""
    return list(islice(endless(data), steps)), data.state_dict()


def resumed(data, state):
    data.load_state_dict(state)
    return data


@pytest.mark.parametrize("kind", ["chunk", "whole", "mixed chunk", "mixed whole"])
@pytest.mark.parametrize("devices", [1, 2])
def test_another_batch_size_goes_on_with_the_next_row(kind, devices):
    before, state = after(data_of(kind, batch_size=5), 3)
    expected = list(chain(*epoch_of(after(data_of(kind, batch_size=5), 40)[0][len(before) :])))
    ranks = [placed(data_of(kind, batch_size=4 // devices, allow_changes=True), n, devices) for n in range(devices)]
    steps = list(zip(*(islice(endless(resumed(data, state)), 25) for data in ranks), strict=True))
    served = [row for step in steps for batch in step for row in rows_of(batch)]
    assert len(served) > 70 and served == expected[: len(served)]
    assert all(step[0].total_targets == sum(int(batch.mask.sum()) for batch in step) for step in steps)


A, B, C = documents("a", 30, 7), documents("b", 50, 7), documents("c", 20, 7)


def mixture(train, **options):
    return rows(train, seq_len=8, vocab=rows(Texts(A + B + C)).tokenizer, **options)


@pytest.mark.parametrize(
    "change",
    [
        {"train": {"a": A, "b": B}, "weights": {"a": 3, "b": 1}},
        {"train": {"a": A, "b": B, "c": C}},
        {"train": {"renamed": A, "c": C}, "batch_size": 3, "steps_per_epoch": 2},
    ],
    ids=["weights", "a new corpus", "everything"],
)
@pytest.mark.parametrize("steps", [7, 20, 33])
def test_a_corpus_that_stays_goes_on_with_its_next_row(change, steps):
    before, state = after(mixture({"a": A, "b": B}), steps)
    with pytest.raises(DataError, match="allow_changes=True"):
        mixture(**change).load_state_dict(state)
    changed = resumed(mixture(**change, allow_changes=True), state)
    later, state = after(changed, 30)
    own = served_by_corpus(before + later)[0]
    assert own == served_by_corpus(after(mixture({"a": A, "b": B}), 200)[0])[0][: len(own)]
    assert epoch_of(islice(endless(resumed(mixture(**change), state)), 30)) == epoch_of(
        after(resumed(mixture(**change, allow_changes=True), after(mixture({"a": A, "b": B}), steps)[1]), 60)[0][30:]
    )
    assert "weights" not in change or token_shares(later)[0] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("kind", ["mixed whole", "mixed parallel"])
def test_the_data_can_be_looked_at_after_a_change(kind):
    _, state = after(data_of(kind), 30)
    data = resumed(data_of(kind, weights={"large": 1, "small": 0}, allow_changes=True), state)
    assert [set(batch.corpus.tolist()) for batch in data.preview("train")] == [{0}] * len(data.train_dataloader())


def test_one_corpus_becomes_part_of_a_mixture_without_starting_over():
    before, state = after(mixture(B), 13 + 5)
    later, _ = after(resumed(mixture({"old": B, "new": C}, allow_changes=True), state), 60)
    served = list(chain(*epoch_of(before[13:]))) + served_by_corpus(later)[0]
    assert len(set(served[:50])) == len(set(served[50:100])) == 50


@pytest.mark.parametrize("train", [B, {"b": B}], ids=["alone", "mixed"])
def test_longer_rows_keep_the_share_that_is_done(train):
    _, state = after(mixture(train, batch_size=1), 30)
    data = resumed(rows(train, seq_len=16, batch_size=1, vocab=mixture(B).tokenizer, allow_changes=True), state)
    rest, whole = (
        epoch_of(islice(endless(data), 10)),
        epoch_of(islice(endless(rows(train, seq_len=16, batch_size=1, vocab=data.tokenizer)), 25)),
    )
    assert rest == whole[15:]


@pytest.mark.parametrize("as_mixture", [False, True])
def test_no_held_out_record_is_trained_on_when_a_corpus_grows(as_mixture):
    texts = documents("w", 3000, 2)
    small = PackedDataModule(Texts(texts[:60]), whole=True, tokenizer="char")
    _, state = after(small, 1)
    train = {"old": texts, "new": Texts(texts[:900])} if as_mixture else texts
    grown = resumed(PackedDataModule(train, whole=True, tokenizer="char", allow_changes=True), state)
    for split in "train", "val", "test":
        for part in grown.parts(split):
            assert part.records[part.records < 60].tolist() == small.part(split).records.tolist()
    for options in {"split": (1, 0, 0)}, {"split_seed": 1}, {"val": sentences(3)}:
        with pytest.raises(DataError, match=r"held out would be trained on\. Keep split="):
            PackedDataModule(texts, whole=True, tokenizer="char", allow_changes=True, **options).load_state_dict(state)


def targets_in(loader):
    return Counter(token for batch in loader for token in batch.targets[batch.mask].tolist())


@pytest.mark.parametrize("cls", [ChunkDataModule, StreamDataModule])
@pytest.mark.parametrize("added", [["z.txt"], ["a.txt"], ["a.txt", "z.txt"]], ids=str)
def test_running_text_keeps_its_held_out_end_when_files_are_added(cls, added):
    vocab = rows(Texts(documents("m", 400, 1) + documents("a", 99, 1) + documents("z", 99, 1))).tokenizer
    options = {"vocab": vocab, "batch_size": 2, "seq_len": 8, "allow_changes": True}
    write("text/m.txt", lines(documents("m", 400, 1)))
    first = cls("text", **options)
    held_out, trained = (
        epoch_of(first.val_dataloader()) + epoch_of(first.test_dataloader()),
        targets_in(first.preview("train")),
    )
    _, state = after(first, 5)
    for name in added:
        write(f"text/{name}", lines(documents(name[0], 99, 1)))
        grown = resumed(cls("text", **options), state)
        _, state = after(grown, 2)
        assert epoch_of(grown.val_dataloader()) + epoch_of(grown.test_dataloader()) == held_out
    words = {vocab.spell(token) for token in targets_in(grown.preview("train")).keys() - trained.keys()}
    assert len(words) >= 99 * len(added) - 1 and {word for word in words if word[0] == "m"} <= {"m0"}
    assert epoch_of(resumed(cls("text", **options | {"allow_changes": False}), state).val_dataloader()) == epoch_of(
        first.val_dataloader()
    )


def test_running_text_whose_held_out_end_was_edited_is_refused_and_other_text_is_not():
    text, options = lines(sentences(900)), {"tokenizer": "byte", "allow_changes": True}
    _, state = after(ChunkDataModule(write("a.txt", text), **options), 1)
    with pytest.raises(DataError, match="held out would be trained on"):
        ChunkDataModule(
            write("a.txt", text[:-500] + "edit" + text[-500:] + lines(sentences(900, 1))), **options
        ).load_state_dict(state)
    assert epoch_of(
        resumed(ChunkDataModule(write("a.txt", lines(sentences(900, 2))), **options), state).train_dataloader()
    )
    _, state = after(ChunkDataModule("a.txt", shuffle_split=True, **options), 1)
    with pytest.raises(DataError, match="Under `shuffle_split`"):
        ChunkDataModule("a.txt", shuffle_split=True, seq_len=256, **options).load_state_dict(state)


@pytest.mark.parametrize("kind", ["whole", "mixed whole"])
@pytest.mark.parametrize("moment", ["step", "epoch"])
@pytest.mark.parametrize("seq_len", [4, 24])
def test_the_optimizer_the_step_and_the_schedule_go_on(kind, moment, seq_len):
    def train(data, path=None):
        run, model = Recorder(), TransformerLM(data.vocab_size, hidden_size=8, num_heads=2, num_layers=1)
        run.saver = Saver(moment if path is None else None, run)
        run.trainer = trainer_with(run, run.saver, max_epochs=4, accumulate_grad_batches=2)
        run.trainer.fit(model, data, ckpt_path=path)
        return run

    first = train(data_of(kind))
    path = first.saver.saved[len(first.steps) // 2 + 3 * (moment == "step")]
    run, saved = train(data_of(kind, seq_len=seq_len, allow_changes=True), path), torch.load(path)
    rates = [step.rate for step in run.steps]
    assert (
        run.steps[0].global_step == saved["global_step"]
        and run.trainer.current_epoch == 4
        and len(run.validations) == 2
    )
    assert rates == sorted(rates, reverse=True) and rates[-1] > 0 == run.trainer.optimizers[0].param_groups[0]["lr"]
    assert {int(state["step"]) for state in run.trainer.optimizers[0].state.values()} == {run.trainer.global_step}
