"""Several corpora by weight."""

import json
import random
import shutil
from collections import Counter
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    MIXTURES,
    WHOLE,
    Recorder,
    data_of,
    epoch_of,
    lines,
    model_for,
    rows_of,
    sentences,
    trainer_with,
    write,
    write_corpus,
)

from seqfeed.cli import main
from seqfeed.datamodules import (
    BinnedDataModule,
    ChunkDataModule,
    DataError,
    PackedDataModule,
    ParallelDataModule,
    StreamDataModule,
    Texts,
)
from seqfeed.datamodules.corpus.from_text import TextJob
from seqfeed.datamodules.plans import blocks
from seqfeed.datamodules.plans.mixing import Pattern
from seqfeed.models import load_model


def documents(name, count, words):
    """Each has a word of its own. `words` is a length, or a range of them."""
    draw, lengths = random.Random(name), words if isinstance(words, range) else [words]
    return Texts(" ".join([f"{name}{n}", *[name] * (draw.choice(lengths) - 1)]) for n in range(count))


def rows(train, **options):
    return PackedDataModule(train, **{"whole": True, "seq_len": 64, "batch_size": 4, **WHOLE, **options})


def pairs_of(texts):
    return [(text, text) for text in texts]


def endless(data):
    return chain.from_iterable(repeat(data.train_dataloader()))


def token_shares(batches, count=2):
    tokens = np.zeros(count)
    for batch in batches:
        np.add.at(tokens, batch.corpus.numpy(), (batch.mask.sum(1) + getattr(batch, "source_lengths", 0)).numpy())
    return tokens / tokens.sum()


def served_by_corpus(batches):
    """Each corpus's rows, in the order served."""
    found = {}
    for batch in batches:
        for corpus, row in zip(batch.corpus[batch.corpus >= 0].tolist(), rows_of(batch), strict=True):
            found.setdefault(corpus, []).append(row)
    return found


@pytest.mark.parametrize("kind", ["chunks", "rows", "pairs", "budget", "bins"])
@pytest.mark.parametrize("weights", [(1, 1), (7, 3)])
def test_weights_are_shares_of_tokens_in_any_500_steps(kind, weights):
    train = {"short": documents("s", 900, range(2, 7)), "long": documents("l", 2500, range(5, 60))}
    options = {"weights": dict(zip(train, weights, strict=True)), **WHOLE}
    paired = {name: pairs_of(texts) for name, texts in train.items()}
    data = {
        "chunks": lambda: ChunkDataModule(train, tokenizer="word", seq_len=16, batch_size=2, **options),
        "rows": lambda: rows(train, batch_size=1, **options),
        "pairs": lambda: ParallelDataModule(paired, batch_size=4, **options),
        "budget": lambda: ParallelDataModule(paired, max_tokens=100, **options),
        "bins": lambda: BinnedDataModule(paired, batch_size=4, **options),
    }[kind]()
    batches = list(islice(endless(data), 1500))
    for first in range(0, 1000, 100):
        assert token_shares(batches[first : first + 500])[0] == pytest.approx(weights[0] / sum(weights), abs=0.01)
    assert data.summary()["train"]["corpora"]["short"]["share"] == pytest.approx(weights[0] / sum(weights))


@pytest.mark.parametrize(("temperature", "expected"), [(None, 0.1), (2, 0.25), (1e9, 0.5)])
def test_by_default_the_shares_are_the_sizes(temperature, expected):
    data = rows({"a": documents("a", 100, 7), "b": documents("b", 900, 7)}, temperature=temperature)
    assert token_shares(islice(endless(data), 300))[0] == pytest.approx(expected, abs=0.005)
    assert len(data.train_dataloader()) == -(-(13 + 113) // 4)


def test_a_rare_corpus_is_evenly_spread_and_a_weight_of_0_gives_nothing():
    train = {name: np.arange(900) % 7 for name in "abc"}
    data = ChunkDataModule(train, weights={"a": 0.999, "b": 0.001, "c": 0}, seq_len=4, batch_size=10, **WHOLE)
    corpora = torch.cat([batch.corpus for batch in islice(endless(data), 1000)]).numpy()
    assert Counter(corpora.tolist()) == {0: 9990, 1: 10}
    assert set(np.diff(np.flatnonzero(corpora == 1)).tolist()) <= {999, 1000, 1001}


@pytest.mark.parametrize("seed", range(5))
def test_the_pattern_is_the_same_from_any_slot_and_stays_near_its_shares(seed):
    draw = np.random.default_rng(seed)
    shares = draw.random(count := int(draw.integers(2, 200))) ** 8 * (draw.random(count) < 0.9)
    pattern = Pattern({f"c{n}": share for n, share in enumerate(shares / shares.sum())})
    for start in 0, 10**12:
        corpora, before = pattern.at(start, 3000)
        for first in draw.integers(0, 2900, 5).tolist():
            later, counts = pattern.at(start + first, 100)
            assert (later == corpora[first : first + 100]).all()
            assert (counts == before + np.bincount(corpora[:first], minlength=count)).all()
            assert counts.sum() == start + first and np.abs(counts - pattern.shares * counts.sum()).max() < 3


@pytest.mark.parametrize("block_size", [1 << 20, 32])
@pytest.mark.parametrize("kind", ["rows", "pairs"])
def test_each_pass_serves_all_of_a_corpus_in_a_new_order_across_epochs(kind, block_size, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_RECORDS", block_size)
    train, options = (
        {"a": documents("a", 6, 7), "b": documents("b", 50, 7)},
        {"weights": {"a": 1, "b": 2}, "steps_per_epoch": 7},
    )
    if kind == "rows":
        data = rows(train, seq_len=8, **options)
    else:
        data = ParallelDataModule(
            {name: pairs_of(each) for name, each in train.items()}, batch_size=3, **WHOLE, **options
        )
    found = served_by_corpus(islice(endless(data), 120))
    for served, size in zip((found[0], found[1]), (6, 50), strict=True):
        passes = [served[first : first + size] for first in range(0, len(served) - size, size)]
        assert len(passes) > 3 and all(len(set(each)) == size for each in passes)
        assert len(set(map(tuple, passes))) > 0.8 * len(passes)


def test_short_epochs_skip_nothing():
    write_corpus()
    data, run = data_of("mixed whole"), Recorder()
    trainer_with(run, max_epochs=4, limit_train_batches=3, limit_val_batches=0).fit(model_for(data), data)
    assert run.batches == epoch_of(islice(endless(data_of("mixed whole")), 12))


@pytest.mark.parametrize("kind", MIXTURES)
def test_accumulated_batches_are_weighed_together(kind):
    write_corpus()
    feed = data_of(kind).feed
    batches = list(feed.server("train").weighted(5, range(7), feed.placement, 3))
    for first in 0, 3, 6:
        group = batches[first : first + 3]
        assert sum(batch.weight * int(batch.mask.sum()) for batch in group) == pytest.approx(3)


def test_the_order_in_which_corpora_are_given_only_numbers_them():
    a, b = documents("a", 40, 5), documents("b", 40, 5)
    first, second = (
        list(rows(train, tokenizer="bpe").train_dataloader()) for train in ({"a": a, "b": b}, {"b": b, "a": a})
    )
    assert epoch_of(first) == epoch_of(second)
    assert [batch.corpus.tolist() for batch in first] == [(1 - batch.corpus).tolist() for batch in second]


def test_one_vocabulary_sees_all_and_each_corpus_is_read_split_and_cached_on_its_own(monkeypatch):
    web, code = documents("w", 60, 3), documents("c", 40, 3)
    write("web.txt", lines(web)), write("code.jsonl", lines(json.dumps({"id": "x", "content": text}) for text in code))
    train = {"web": "web.txt", "code": {"data": "code.jsonl", "column": "content"}}
    data = PackedDataModule(train, whole=True)
    for name, texts in ("web", web), ("code", code):
        alone = PackedDataModule(texts)
        for split in "train", "val", "test":
            assert data.part(split, name).records.tolist() == alone.part(split).records.tolist()
    trained = {
        texts[n].split()[0] for name, texts in (("web", web), ("code", code)) for n in data.part("train", name).records
    }
    assert set(data.tokenizer.symbols[4:]) == {"w", "c", *trained} and data.hparams["train"] == train
    assert list(data.val_dataloader()) == list(data.test_dataloader()) == ["web", "code"]
    assert set(next(iter(data.val_dataloader()["code"])).corpus.tolist()) == {1, -1}
    monkeypatch.delattr(TextJob, "build")
    assert epoch_of(PackedDataModule(train, whole=True, weights={"web": 1, "code": 9}).train_dataloader())
    assert epoch_of(PackedDataModule("web.txt", vocab=data.tokenizer).train_dataloader())


def test_a_shared_option_applies_to_the_corpora_that_can_take_it():
    write("a.txt", "one\ttwo\n"), write("b.jsonl", '{"n": 1, "text": "three"}\n')
    data = rows({"a": "a.txt", "b": "b.jsonl"}, column="text", val={"b": write("c.txt", "one\n")})
    assert set(data.tokenizer.symbols[4:]) == {"one", "two", "three"} and list(data.val_dataloader()) == ["b"]


def test_a_text_in_two_corpora_is_on_the_same_side_in_both():
    everything = documents("w", 3000, 2)
    train = {"all": everything, "some": Texts(everything[:100]), "more": Texts(everything[50:400])}
    data, texts = PackedDataModule(train, whole=True), {}
    for split in "train", "val", "test":
        texts[split] = {train[name][record] for name in train for record in data.part(split, name).records}
    assert sum(map(len, texts.values())) == 3000 and len(data.part("val", "some").records) == 5
    alone = [PackedDataModule(each).part("train").records for each in (train["all"], train["some"])]
    assert set(alone[0][alone[0] < 100].tolist()) != set(alone[1].tolist())


def test_a_file_of_running_text_in_two_corpora_is_refused():
    a, b = write("a.txt", lines(sentences(50))), write("b.txt", lines(sentences(50, 1)))
    with pytest.raises(DataError, match=r"a\.txt is in two corpora.*`weights`"):
        ChunkDataModule({"both": [a, b], "one": a}).summary()


def test_ids_of_any_type_mix_with_text_and_keep_their_labels():
    vocab = rows(sentences(50)).tokenizer
    np.save("wide.npy", np.array([[2, 5, 6, 3]] * 3, np.int64))
    write("labelled.jsonl", lines([json.dumps({"input_ids": [2, 7, 8, 9, 3], "labels": [-100, -100, 8, 9, 3]})] * 2))
    train = {"text": sentences(5), "wide": "wide.npy", "labelled": "labelled.jsonl"}
    data = rows(train, vocab=vocab, seq_len=12, steps_per_epoch=9)
    batches = list(data.train_dataloader())
    assert all(batch.total_targets == batch.mask.sum() for batch in batches)
    for number, source in enumerate(train.values()):
        alone = rows(source, vocab=vocab, seq_len=12, batch_size=1).train_dataloader()
        assert set(served_by_corpus(batches)[number]) == {row for _ in range(9) for (row,) in epoch_of(alone)}


def test_windows_of_any_type_mix():
    np.save("a.npy", np.arange(10, dtype=np.uint8)), np.save("b.npy", np.arange(300, 314, dtype=np.int32))
    data = ChunkDataModule({"a": "a.npy", "b": "b.npy"}, seq_len=4, batch_size=7, **WHOLE)
    (batch,) = data.train_dataloader()
    assert data.vocab_size == 314 and sorted(batch.targets[batch.mask].tolist()) == [*range(1, 10), *range(301, 314)]


@pytest.mark.parametrize("kind", ["mixed whole", "mixed parallel"])
def test_models_log_each_corpus_and_the_whole(kind):
    write_corpus()
    data = data_of(kind)
    trainer, model = trainer_with(), model_for(data)
    trainer.validate(model, data, verbose=False)
    scores = {name: float(score) for name, score in trainer.callback_metrics.items()}
    counts = {name: sum(batch.total_targets for batch in loader) for name, loader in data.val_dataloader().items()}
    whole = sum(scores[f"val_loss/{name}"] * count for name, count in counts.items()) / sum(counts.values())
    assert scores["val_loss"] == pytest.approx(whole) and scores["val_loss/large"] != scores["val_loss/small"]
    (small,) = trainer.test(model, data, verbose=False)
    assert {name.replace("test", "val") + "/small": score for name, score in small.items()}.items() <= scores.items()


def test_one_corpus_may_have_named_sets_of_its_own():
    data = StreamDataModule(sentences(50), val={"near": sentences(9, 1), "far": sentences(9, 2)}, batch_size=2)
    trainer = trainer_with(max_epochs=1, num_sanity_val_steps=1)
    trainer.fit(model_for(data), data)
    assert {"val_loss", "val_loss/near", "val_loss/far"} <= trainer.callback_metrics.keys()


@pytest.mark.parametrize("options", [{}, {"tokenizer": "bpe", "shared_vocab": True}, {"tokenizer": "char"}], ids=str)
def test_a_tag_is_one_token_that_no_text_spells(options):
    sources = ["<2up> b", "a b c"]
    train = {
        "up": {"source": Texts(sources), "target": Texts(map(str.upper, sources)), "tag": "<2up>"},
        "same": pairs_of(sources),
    }
    data = ParallelDataModule(train, val={"up": pairs_of(sources)}, **options)
    tokenizer = data.source_tokenizer
    tag, plain = tokenizer.tag_ids["<2up>"], {(*tokenizer.encode(text), tokenizer.eos_id) for text in sources}
    found = served_by_corpus(data.train_dataloader())
    assert {row[1] for row in found[1]} == plain and tag not in chain(*plain) and tokenizer.spell(tag) == "<2up>"
    assert {row[1] for row in found[0]} == {(tag, *ids) for ids in plain}
    assert {row[1] for row in epoch_of(data.val_dataloader())[0]} == {(tag, *ids) for ids in plain}
    resumed = ParallelDataModule(train, val={"up": pairs_of(sources)}, cache_dir="cold", **options)
    resumed.load_state_dict(data.state_dict())
    assert epoch_of(resumed.train_dataloader()) == epoch_of(data.train_dataloader())
    with pytest.raises(DataError, match="'<2xx>' is no token"):
        ParallelDataModule({"data": pairs_of(sources), "tag": "<2xx>"}, vocab=tokenizer, **WHOLE).summary()


def test_a_model_learns_its_tags_from_the_command_line(capsys):
    (
        write("a.txt", lines(f"w{n % 3} w{n}" for n in range(40))),
        write("up.txt", "UP\n" * 40),
        write("down.txt", "down\n" * 40),
    )
    flags = [
        f"--data.train.{name}.{key}"
        for name in ("up", "down")
        for key in ("source=a.txt", f"target={name}.txt", f"tag=<2{name}>")
    ]
    options = ["--model.hidden_size=16", "--model.lr=0.03", "--data.batch_size=8", "--trainer.max_epochs=6"]
    main(["fit", "--config=seq2seq", *flags, *options, "--data.temperature=2", "--trainer.enable_progress_bar=false"])
    path = "lightning_logs/version_0/checkpoints/last.ckpt"
    assert "val_bleu/up" in capsys.readouterr().out
    for tag, expected in ("<2up>", "UP\n"), ("<2down>", "down\n"):
        main(["translate", "--ckpt_path", path, "--tag", tag, "--text", "w1 w4"])
        assert capsys.readouterr().out == expected
    with pytest.raises(DataError, match="trained with '<2down>' or '<2up>'"):
        load_model(path).translate("w1")
    main(
        [
            "predict",
            "--ckpt_path",
            path,
            f"--data.predict.source={write('new.txt', 'w1' + chr(10) * 2)}",
            "--data.predict.tag=<2up>",
        ]
    )
    assert capsys.readouterr().out == "UP\n\n"


def test_max_ratio_leaves_unlike_pairs_out_of_training_only():
    pairs = [("a", "a a"), ("a", "a a a"), ("a a a a a", "a a"), ("a a a", "a a")]
    data = ParallelDataModule(pairs, val=pairs, max_ratio=2)
    assert sorted(row[0] for row in epoch_of(data.train_dataloader())[0]) == [0, 3]
    assert data.summary()["train"]["left_out"] == {"pairs beyond max_ratio": 2}
    assert len(epoch_of(data.val_dataloader())[0]) == 4


def test_the_summary_and_inspect_show_shares_and_passes(capsys):
    write("big.txt", lines(documents("b", 395, 7))), write("small.txt", lines(documents("s", 5, 7)))
    flags = [
        "--data.train.docs=big.txt",
        "--data.train.code=small.txt",
        "--data.weights.code=6",
        "--data.split=[1,0,0]",
    ]
    main(["inspect", "--config=mixture", *flags, "--data.tokenizer=word", "--data.seq_len=8"])
    shown = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["code", "5", "40", "50.0%", "40.00"] in shown and ["docs", "395", "3,160", "50.0%", "0.51"] in shown
    assert any(line[1:2] == ["code"] and line[-1] == "s" for line in shown) and Path("inspect.png").exists()


def test_of_many_corpora_the_summary_shows_those_with_the_most_passes():
    train = {f"c{n}": documents("w", 2 + 9 * (n != 37), 7) for n in range(40)}
    shown = str(rows(train, temperature=100, seq_len=8).summary())
    assert "c37 " in shown and "and 10 more, with fewer passes" in shown


@pytest.mark.parametrize("kind", MIXTURES)
def test_an_exported_mixture_gives_the_same_batches(kind):
    write_corpus("raw")
    data = data_of(kind, "raw", test=None, predict=None)
    expected = epoch_of(data.train_dataloader()), epoch_of(data.val_dataloader())
    data.export("out")
    shutil.rmtree("raw"), shutil.rmtree("cache")
    exported = data_of(
        kind, train={name: f"out/{name}" for name in ("large", "small")}, val=None, test=None, predict=None
    )
    assert (epoch_of(exported.train_dataloader()), epoch_of(exported.val_dataloader())) == expected


def test_exports_mix_with_text_but_not_with_another_vocabulary():
    rows(sentences(30)).export("first"), rows(documents("x", 9, 3)).export("second")
    assert rows({"a": "first", "b": sentences(9, 1)}).summary()["train"]["records"] == 39
    with pytest.raises(DataError, match="second was prepared with another vocabulary"):
        rows({"a": "first", "b": "second"})


def test_a_cleared_cache_is_rebuilt_under_a_mixture():
    write_corpus()
    expected, loader = epoch_of(data_of("mixed chunk").train_dataloader()), data_of("mixed chunk").train_dataloader()
    shutil.rmtree("cache")
    assert epoch_of(loader) == expected


TWO = {"a": Texts(["a b", "c"]), "b": Texts(["d e"])}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: StreamDataModule(TWO), "can't serve a mixture. Use ChunkDataModule"),
        (lambda: PackedDataModule(TWO), "can't serve a mixture. Pass whole=True"),
        (lambda: rows(TWO, weights={"a": 1}), "no weight for 'b'"),
        (lambda: rows(TWO, weights={"a": 1, "b": 1, "c": 1}), "doesn't have: 'c'"),
        (lambda: rows(TWO, weights={"a": -1, "b": 2}), "0 or more"),
        (lambda: rows(TWO, weights={"a": float("nan"), "b": 2}), "0 or more"),
        (lambda: rows(TWO, weights={"a": 0, "b": 0}), "not all 0"),
        (lambda: rows(TWO, weights={"a": 1, "b": 1}, temperature=2), "Pass one of them"),
        (lambda: rows(TWO, temperature=0), "above 0"),
        (lambda: rows(TWO["a"], steps_per_epoch=3), "`steps_per_epoch` is for a mixture"),
        (lambda: rows({"a": {"data": "a.jsonl", "colum": "x"}}), "Did you mean 'column'"),
        (lambda: rows({"a": {"column": "x"}}), "must have its source as `data`"),
        (lambda: rows({"a": {"data": "a.txt", "tag": "x"}}), "has the key 'tag'"),
        (lambda: rows({"train": "a.txt", "test": "b.txt"}), "all of them would be trained on"),
        (lambda: rows({}), "a name"),
        (lambda: rows(TWO, predict=TWO), "`predict` is one source"),
        (lambda: rows(TWO, max_len=1).train_dataloader(), "leaves nothing to train on"),
        (lambda: rows({"a": TWO["a"], "b": [np.arange(3)]}).summary(), "Pass the `tokenizer` that made those ids"),
        (lambda: ParallelDataModule({"src": "a", "tgt": "b"}), "'src'.*Did you mean 'source'"),
        (lambda: ParallelDataModule({"de": {"data": "a.tsv", "tag": "<2de>"}}, val="b.tsv"), "`val` has no `tag`"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(DataError, match=message):
        make()
