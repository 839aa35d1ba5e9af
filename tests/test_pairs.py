import pytest
import torch
from support import (
    CORPORA,
    WHOLE,
    data_of,
    lines,
    needs_shared,
    placed,
    sentences,
    texts_of,
    write,
    write_corpus,
    write_hdf5,
)

from seqfeed.datamodules import BinnedDataModule, DataError, HDF5DataModule, ParallelDataModule


def aligned(source, target):
    return {"source": write("a.de", source), "target": write("a.en", target)}


def test_a_batch_is_framed_as_documented():
    data = ParallelDataModule(aligned("a b\nc\n", "x\ny z\n"), shuffle=False, **WHOLE)
    (batch,) = data.train_dataloader()
    batch_order = batch.index.argsort()
    assert batch.source[batch_order].tolist() == [[4, 5, 3], [6, 3, 0]]
    assert batch.source_lengths[batch_order].tolist() == [3, 2]
    assert batch.target_inputs[batch_order].tolist() == [[2, 4, 0], [2, 5, 6]]
    assert batch.targets[batch_order].tolist() == [[4, 3, -100], [5, 6, 3]]


def test_a_budget_is_never_passed_and_membership_changes():
    write_corpus(count=400)
    for rank in range(2):
        loader = placed(data_of("budget"), rank, 2).train_dataloader()
        epochs = [list(loader) for _ in range(2)]
        assert max(max(batch.source.numel(), batch.targets.numel()) for batch in epochs[0] + epochs[1]) == 40
        assert len({frozenset(frozenset(batch.index.tolist()) for batch in epoch) for epoch in epochs}) == 2


def test_empty_and_long_pairs_leave_training_whole_but_not_evaluation():
    files = aligned("a\n\nc\nd d d\n", "x\ny\n\nz\n")
    data = ParallelDataModule(files, val=files, max_len=2)
    assert [batch.index.tolist() for batch in data.train_dataloader()] == [[0]]
    assert data.summary()["train"]["left_out"] == {"pairs with an empty side": 2, "pairs longer than max_len": 1}
    (batch,) = data.val_dataloader()
    assert dict(zip(batch.index.tolist(), batch.references, strict=True)) == {0: "x", 1: "y", 2: "", 3: "z"}


def test_misaligned_files_are_refused_with_both_counts():
    with pytest.raises(DataError, match=r"a.de has 3 lines, but a.en has 4"):
        ParallelDataModule(aligned("a\nb\nc\n", "w\nx\ny\nz\n")).prepare_data()
    assert texts_of(ParallelDataModule(aligned("a\nb\n", "x\ny\n\n \n"), **WHOLE), side=1) == ["x", "y"]


def test_a_bare_cr_among_lf_is_refused_until_newline_is_given():
    files = aligned("a\rb\nc\n", "x\ny\n")
    with pytest.raises(DataError, match=r'a.de mixes.*newline="\\n"'):
        ParallelDataModule(files, **WHOLE).prepare_data()
    assert texts_of(ParallelDataModule(files, newline="\n", **WHOLE)) == ["a b", "c"]


def test_vocabularies_are_separate_or_shared():
    files = aligned("a b\n", "b c d\n")
    separate, shared = (ParallelDataModule(files, shared_vocab=shared, **WHOLE) for shared in (False, True))
    assert (separate.source_vocab_size, separate.target_vocab_size) == (6, 7)
    assert shared.source_tokenizer.encode("a b c d") == shared.target_tokenizer.encode("a b c d") == [5, 4, 6, 7]


def test_references_are_the_true_text():
    data = ParallelDataModule(aligned("a\n", "x\n"), val=[("a", "x Unseen")])
    (batch,) = data.val_dataloader()
    assert batch.references == ["x Unseen"] and data.target_tokenizer.decode(batch.targets[0]) == "x <unk>\n"


def test_references_are_normalised_and_lower_cased_like_the_targets():
    (batch,) = ParallelDataModule([("a", "b")], val=[("a", "Cafe\u0301")], lowercase=True).val_dataloader()
    assert batch.references == ["caf\xe9"]


def test_equal_sources_stay_in_one_split():
    data = ParallelDataModule([(f"s{n % 100}", f"t{n}") for n in range(300)], tokenizer="char")
    assert not set(texts_of(data)) & set(texts_of(data, "val") + texts_of(data, "test"))


def test_prediction_takes_a_source_alone_blank_lines_included():
    data = ParallelDataModule(aligned("a\n", "x\n"), predict=write("new.de", "a a a\n\na\n"), **WHOLE)
    (batch,) = data.predict_dataloader()
    assert (batch.index.tolist(), batch.source_lengths.tolist(), batch.targets.shape) == ([0, 1, 2], [4, 1, 2], (3, 0))


def test_bins_have_no_source_padding_and_small_ones_leave_training_only():
    files = aligned("a\nb\nc c\n", "x x\ny\nz\n")
    data = BinnedDataModule(files, val=files, min_bin_tokens=3)
    (batch,) = data.train_dataloader()
    assert sorted(batch.index.tolist()) == [0, 1]
    assert [each.source_mask.all().item() for each in data.val_dataloader()] == [True, True]
    steps = batch.per_step()
    assert torch.equal(steps.labels, batch.targets.T) and torch.equal(steps.source[2], batch.source)
    assert steps.positions.tolist() == [[[0, 1]] * 2] * 3


@pytest.mark.parametrize(("start_symbol", "source"), [(False, [5, 6]), (True, [2, 5, 6, 3])])
def test_start_symbol_keeps_or_strips_both_marks(start_symbol, source):
    vocab = write_hdf5("a.hdf5", ["w1 w2"], ["w3"])
    (batch,) = HDF5DataModule("a.hdf5", vocab=vocab, start_symbol=start_symbol, **WHOLE).train_dataloader()
    assert (batch.source.tolist(), batch.targets.tolist()) == ([source], [[7, 3]])


def test_a_missing_dataset_or_a_wrong_dictionary_is_named():
    vocab = write_hdf5("a.hdf5", sentences(9), sentences(9), without=["source"])
    with pytest.raises(DataError, match=r"a.hdf5 has no .* 'source'"):
        HDF5DataModule("a.hdf5", vocab=vocab).prepare_data()
    write_hdf5("a.hdf5", sentences(9), sentences(9))
    vocab["target"] = write("small.dict", lines(f"w{n} {n}" for n in range(1, 9)))
    with pytest.raises(DataError, match=r"a.hdf5 was made with a target dictionary of 16"):
        HDF5DataModule("a.hdf5", vocab=vocab).prepare_data()


@needs_shared
def test_multi30k_has_little_padding(monkeypatch):
    monkeypatch.setenv("SEQFEED_CORPORA", str(CORPORA))
    batches = ParallelDataModule("corpus:multi30k", batch_size=128).train_dataloader()
    masks = torch.cat([mask.flatten() for batch in batches for mask in (batch.mask, batch.source_mask)])
    assert masks.float().mean() >= 0.97


@needs_shared
def test_tatoeba_rows_are_unaltered_and_its_header_is_no_pair():
    path = CORPORA / "tatoeba/hin.txt"
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8-sig").splitlines()][1:]
    data = ParallelDataModule(path, columns=(0, 1), header=True, tokenizer="byte", **WHOLE)
    assert [texts_of(data, side=side) for side in (0, 1)] == [[row[side] for row in rows] for side in (0, 1)]
    with pytest.raises(DataError, match="could be a header or data"):
        ParallelDataModule(path, columns=(0, 1)).prepare_data()
