"""Every case that the original Lua loaders were recorded on: matched, or shown to differ as docs/migrating.md says."""

import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import REFERENCE, WHOLE, ids_of, needs_shared, sequences_in, texts_of, write

from seqfeed.cli import main
from seqfeed.datamodules import (
    BinnedDataModule,
    ChunkDataModule,
    DataError,
    HDF5DataModule,
    PackedDataModule,
    ParallelDataModule,
    StreamDataModule,
    torch7,
)

pytestmark = needs_shared
AS_STORED = {**WHOLE, "shuffle": False}
WORDS, MIXER, ATTN, GBW, CHARS = (
    REFERENCE / n for n in ("word_dataset", "mixer", "seq2seq_attn", "multi_sequence", "char_rnn")
)


def cases(folder):
    path = REFERENCE / folder / "cases.json"
    found = json.loads(path.read_text())["cases"] if path.exists() else []
    return pytest.mark.parametrize("case", found, ids=[case["name"] for case in found])


def arrays(folder, case):
    return dict(np.load(REFERENCE / folder / case["arrays"]))


def by_side(pattern, source="source", target="target"):
    return {"source": str(pattern).format(source), "target": str(pattern).format(target)}


def lanes_of(data):
    batches = list(data.train_dataloader())
    return torch.cat([*(batch.inputs for batch in batches), batches[-1].targets[:, -1:]], 1).numpy()


def scrnn_dictionary(folder):
    return next((WORDS / folder.replace("no_eos", "full")).glob("*dictionary*"))


@cases("word_dataset")
def test_scrnn_lanes(case):
    params = case["params"]
    for split in {"train", "valid", "test"} & {key.removesuffix("_file") for key in params}:
        path, rows = WORDS / params["root_path"] / params[f"{split}_file"], params["batch_size"]
        vocab = scrnn_dictionary(params["root_path"])
        data = StreamDataModule(path, vocab=vocab, batch_size=rows, seq_len=35, drop_last=True, **WHOLE)
        if params["root_path"] == "no_eos":
            with pytest.raises(DataError, match=r"ends in 150 values.*eos"):
                data.prepare_data()
        elif len(ids_of(data)) < 2 * rows:  # lanes of one token have no target
            with pytest.raises(DataError, match="lower `batch_size`"):
                data.train_dataloader()
        elif "error" in case or split not in arrays("word_dataset", case):  # only the shortest split was recorded
            assert len(lanes_of(data)) == rows
        else:
            np.testing.assert_array_equal(lanes_of(data) + 1, arrays("word_dataset", case)[split].T)


@cases("char_rnn")
def test_char_rnn_lanes(case):
    params, expected = case["params"], arrays("char_rnn", case)
    lanes = np.concatenate([piece for key in sorted(expected) if key.endswith("x") for piece in expected[key]], 1)
    ids = ids_of(StreamDataModule(CHARS / "data.t7", vocab=CHARS / "vocab.t7", **WHOLE))
    assert len(ids) > lanes.size  # the original drops the tail
    trimmed = np.array(ids[: lanes.size])
    data = StreamDataModule(
        trimmed, batch_size=params["batch_size"], seq_len=params["seq_length"], drop_last=True, **WHOLE
    )
    np.testing.assert_array_equal(lanes_of(data) + 1, lanes)


@cases("seq2seq_attn")
def test_stored_hdf5_batches(case):
    path, expected = ATTN / case["params"]["file"], arrays("seq2seq_attn", case)
    vocab = by_side(path.parent / "demo.{}.dict", "src", "targ")
    batches = list(
        HDF5DataModule(path, vocab=vocab, start_symbol=case["params"]["start_symbol"], **AS_STORED).train_dataloader()
    )
    assert [batch.total_targets for batch in batches] == expected["nonzeros"].tolist()
    for number, batch in enumerate(batches, 1):
        source, inputs, outputs = (
            expected[f"b{number:03}_{key}"].T - 1 for key in ("source_input", "target_input", "target_output")
        )
        np.testing.assert_array_equal(batch.source, source)
        np.testing.assert_array_equal(batch.targets.clamp(min=0), outputs[:, :-1])
        np.testing.assert_array_equal(batch.target_inputs[batch.mask], inputs[:, :-1][batch.mask])
        np.testing.assert_array_equal(batch.mask.sum(1), expected[f"b{number:03}_target_l_all"])
        assert not outputs[:, -1].any()


@cases("mixer")
def test_mixer_bins(case):
    params = case["params"]
    rows, steps = params["batch_size"], params["sequence_length"]
    files = by_side(MIXER / params["root_path"] / (params["data_type"] + ".{}s.th7"))
    options = {"vocab": by_side(MIXER / params["dictionaries"] / "dict.{}.th7"), "min_bin_tokens": params["bin_thresh"]}
    data = BinnedDataModule(files, val=files, batch_size=rows, eval_batch_size=rows, shuffle=False, **options)
    if "error" in case:
        with pytest.raises(DataError, match="min_bin_tokens"):
            data.train_dataloader()
        return
    assert data.target_tokenizer.pad_id + 1 == case["pad_target"]
    assert {batch.source.shape[1] for batch in data.val_dataloader()} == {*case["shard_ids"], *case["bins_skipped"]}
    odd = case["name"] == "edge_odd_lines"  # it has empty sentences, which only evaluation keeps
    bins, expected = {}, arrays("mixer", case)
    for batch in data.val_dataloader() if odd else data.train_dataloader():
        bins.setdefault(batch.source.shape[1], []).append(batch.per_step())
    assert sorted(bins) == sorted(case["shard_ids"])
    for shard in case["shards"]:
        prefix, groups = f"e{shard['epoch']}_bin{shard['bin']}_", bins[shard["bin"]]
        sentences = [[part[:, column] for part in group] for group in groups for column in range(group.labels.shape[1])]
        marks_inside = sum(int((labels == 1).sum()) - 1 for _, labels, *_ in sentences)
        assert len(sentences) == shard["n_sentences"]
        if marks_inside:  # the original makes two sentences of one with a literal </s>
            assert shard["nbatches"] == -(-(len(sentences) + marks_inside) // rows) * steps > len(groups) * steps
            continue
        assert [group.labels.shape[1] for group in groups[:-1]] == [rows] * (len(groups) - 1)
        for slot, number in enumerate(expected.get(prefix + "perm", range(1, len(sentences) + 1))):
            ours = sentences[int(number) - 1]
            length, first = int((ours[1] >= 0).sum()), slot // rows * steps
            for name, values in zip(("target", "labels", "source", "cposition"), ours, strict=True):
                real = min(length, steps)
                if name == "labels" and length in (1, steps):  # the original forgets the end mark at these lengths
                    real -= 1
                    assert (values[real], expected[prefix + name][first + real, slot % rows]) == (1, case["pad_target"])
                np.testing.assert_array_equal(
                    values[:real] + 1, expected[prefix + name][first : first + real, slot % rows]
                )


@cases("multi_sequence")
def test_packed_sequences(case):
    params, expected = case["params"], arrays("multi_sequence", case)
    options = {"batch_size": params["batchsize"], "seq_len": params["seqlen"], "separator": True, **AS_STORED}
    if "file" in params:
        records = [each - 1 for each in torch7.load(GBW / params["file"].replace(".th7", ".cache.t7"))]
        data, shift = PackedDataModule(GBW / params["file"], vocab=GBW / "gbw/word_map.th7", **options), 1
    else:
        records = [np.array(each, params["dtype"]) for each in params["sequences"]]
        data, shift = PackedDataModule(records, **options), 0
    batches = list(data.train_dataloader())
    ours = sorted(sequences_in(batches))
    assert ours == sorted(list(pairwise(record.tolist())) for record in records if len(record) > 1)

    # The original's lanes hold the same sequences after their separators, but repeat some and leave others unfinished.
    inputs, targets = (expected[f"e1_{name}"].swapaxes(0, 1) - shift for name in ("inputs", "targets"))
    for lane_inputs, lane_targets in zip(inputs, targets, strict=True):
        separators = np.flatnonzero((lane_inputs == -shift).reshape(len(lane_inputs), -1).all(1))
        for start, stop in pairwise([*separators, len(lane_inputs)]):
            theirs = list(
                zip(lane_inputs[start + 1 : stop].tolist(), lane_targets[start + 1 : stop].tolist(), strict=True)
            )
            assert theirs in (ours if stop < len(lane_inputs) else [each[: len(theirs)] for each in ours])
    if params["batchsize"] == 1:
        mask, our_inputs, our_targets = (
            torch.cat([getattr(b, n)[0] for b in batches]) for n in ("mask", "inputs", "targets")
        )
        real = inputs[0] != -shift
        np.testing.assert_array_equal(mask[: len(real)], real)
        np.testing.assert_array_equal([our_inputs[mask], our_targets[mask]], [inputs[0, real], targets[0, real]])


@cases("batcher")
def test_byte_chunks(case):
    params = case["params"]
    content, width = (
        (REFERENCE / "batcher" / params["file"]).read_bytes()[: params.get("first_bytes")],
        params["chunk_size"],
    )
    options = {
        "train": write("a.txt", content),
        "tokenizer": "byte",
        "seq_len": width,
        "batch_size": params["batch_size"],
    }
    if abs(sum(params["split_fractions"]) - 1) > 1e-9:
        with pytest.raises(DataError, match="add up to 1"):
            ChunkDataModule(split=params["split_fractions"], **options)
    else:  # no tail and no split is lost to rounding
        data = ChunkDataModule(split=params["split_fractions"], shuffle_split=True, **options)
        splits = [name for name in ("train", "val", "test") if data.has_split(name)]
        loaders = [getattr(data, f"{name}_dataloader")() for name in splits]
        assert all(map(len, loaders)) and len(splits) == np.count_nonzero(params["split_fractions"])
        assert sum(batch.total_targets for loader in loaders for batch in loader) == len(content) - 1
    if "error" not in case:
        expected, first = arrays("batcher", case), 0
        rows = torch.cat([batch.one_hot(256) for batch in ChunkDataModule(**options, **AS_STORED).train_dataloader()])
        rows = rows[..., expected["alphabet"].astype(int)].flatten(0, 1)
        places = (expected["perm"].astype(int)[:, None] - 1) * width + np.arange(width)
        for number, size in enumerate(case["split_sizes"], 1):
            theirs = expected.get(f"split{number}", np.zeros((0, rows.shape[1]))).reshape(-1, rows.shape[1])
            assert len(theirs) == case["n_batches"][number - 1] * params["batch_size"] * width
            wanted = places[first:].ravel()[: len(theirs)]
            inputs = wanted < len(content) - 1
            np.testing.assert_array_equal(rows[wanted[inputs]], theirs[inputs])
            first += size


KINDS = {
    "char_rnn": ("char_chunks", CHARS / "data.t7", CHARS / "vocab.t7"),
    "scrnn": ("word_lm", WORDS / "full/corpus.train.txt_thresh=0.th7", WORDS / "full/as_written/*.gz"),
    "billion_words": ("packed_lm", GBW / "gbw/train_data.cache.t7", GBW / "gbw/word_map.th7"),
    "mixer": ("binned", by_side(MIXER / "data/train.{}s.th7"), by_side(MIXER / "data/dict.{}.th7")),
    "hdf5": ("hdf5", ATTN / "shards/demo-train*", by_side(ATTN / "shards/demo.{}.dict", "src", "targ")),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_file_trains_from_the_command_line(kind, capsys):
    config, *files = (json.dumps(each) if isinstance(each, dict) else str(each) for each in KINDS[kind])
    small = [
        "--model.hidden_size=8",
        "--trainer.max_epochs=1",
        "--trainer.limit_train_batches=2",
        "--trainer.limit_val_batches=1",
    ]
    narrow = ["--model.embedding_size=2", "--data.seq_len=8", "--data.eval_stride=8"][
        : {"char_rnn": 3, "mixer": 0, "hdf5": 0}.get(kind, 2)
    ]
    main(["fit", "--config", config, "--data.train", files[0], "--data.vocab", files[1], *small, *narrow])
    assert np.isfinite(float(capsys.readouterr().out.rpartition("val_loss ")[2].split()[0]))


def as_known(path, tokenizer):
    """A text's lines, with the words that a dictionary lacks as its unknown mark."""
    return [tokenizer.decode(tokenizer.encode(line)) for line in path.read_text(encoding="utf-8").split("\n")[:-1]]


def test_decoding_gives_back_the_text():
    chars, scrnn, billion, mixer = (
        {"train": files, "vocab": vocab, **WHOLE} for _, files, vocab in list(KINDS.values())[:4]
    )
    assert texts_of(ChunkDataModule(**chars)) == (CHARS / "input.txt").read_text()
    text = (WORDS / "text/corpus.train.txt").read_text()
    assert texts_of(StreamDataModule(**scrnn)) == "".join(" ".join(line.split()) + "\n" for line in text.splitlines())
    data = PackedDataModule(**billion)
    assert texts_of(data) == as_known(GBW / "text/train.txt", data.tokenizer)
    hdf5 = HDF5DataModule(ATTN / "demo-train.hdf5", vocab=by_side(ATTN / "demo.{}.dict", "src", "targ"), **WHOLE)
    for data, texts in [
        (ParallelDataModule(**mixer), [MIXER / "text/train.de-en.de", MIXER / "text/train.de-en.en"]),
        (hdf5, [ATTN / "text/src-train.txt", ATTN / "text/targ-train.txt"]),
    ]:
        decoded = list(zip(texts_of(data), texts_of(data, side=1), strict=True))
        assert len(decoded) > 150 and set(decoded) <= set(zip(*map(as_known, texts, data.tokenizers), strict=True))
