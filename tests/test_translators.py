import itertools

import pytest
import sacrebleu
import torch
from support import data_of, lines, model_for, trainer_with, write, write_corpus

from seqfeed.datamodules import DataError, ParallelDataModule
from seqfeed.models import PredictionWriter, load_model
from seqfeed.models.search import Search

SOURCES = ["1 2 3", "9 8 7 6 5 4", "", "5 5 1 0", "3 unseen 4", "2 0 2 6 1 1 9 4"]


@pytest.fixture(scope="module", params=[False, True], ids=["rnn", "transformer"])
def trained(request, tmp_path_factory):
    """Half trained, so that its beams differ."""
    folder = tmp_path_factory.mktemp("trained")
    data = ParallelDataModule("corpus:made-up-pairs", cache_dir=folder)
    model = model_for(data, request.param, hidden_size=32, num_layers=1, dropout=0.0, beam_size=5, max_length_ratio=2.0)
    trainer = trainer_with(max_steps=130, limit_val_batches=0)
    trainer.fit(model, data)
    trainer.save_checkpoint(folder / "a.ckpt")
    return load_model(folder / "a.ckpt")


def test_beam_one_is_greedy_search_by_the_training_pass(trained):
    target = trained.target_tokenizer
    for text in filter(None, SOURCES):
        source = torch.tensor([[*trained.source_tokenizer.encode(text), trained.source_tokenizer.eos_id]])
        memory, ids = trained.encode(source, torch.tensor([source.shape[1]])), [target.bos_id]
        while ids[-1] != target.eos_id and len(ids) <= 2 * source.shape[1] + 10:
            ids.append(int(trained.output(trained.decode(torch.tensor([ids]), memory))[0, -1].argmax()))
        assert trained.translate(text, beam_size=1) == target.decode(ids).strip()


def test_a_batch_decodes_as_its_sentences_do_one_by_one(trained):
    together = trained.translate(SOURCES)
    assert together == [trained.translate(text) for text in SOURCES]
    assert len(set(together)) == len(SOURCES) and together[2] == ""


@pytest.mark.parametrize("size", [1, 4])
def test_predictions_and_scores_are_those_of_translate(trained, size):
    references = [
        "three two one",
        "four five six seven eight nine",
        "none",
        "zero one five five",
        "four Unseen three",
        "x",
    ]
    vocab = {"source": trained.source_tokenizer, "target": trained.target_tokenizer}
    test = list(zip(SOURCES, references, strict=True))
    data = ParallelDataModule(test=test, predict=write("a.txt", lines(SOURCES)), vocab=vocab, eval_batch_size=size)
    writer, expected = PredictionWriter("out/a.txt"), trained.translate(SOURCES)
    trainer_with(writer).predict(trained, data)
    with open("out/a.txt") as file:
        assert file.read() == lines(expected)
    (scores,) = trainer_with().test(trained, data, verbose=False)
    assert scores["test_chrf"] == pytest.approx(sacrebleu.corpus_chrf(expected, [references]).score)
    batches = list(data.test_dataloader())
    log_probs = torch.cat([trained(b)[b.mask].gather(1, b.targets[b.mask][:, None]) for b in batches]).detach()
    assert scores["test_loss"] == pytest.approx(-float(log_probs.mean()), rel=1e-5)


class Table:
    """A decoder whose probabilities depend on the step and the last token."""

    def __init__(self, seed):
        self.log_probs, self.steps = (
            torch.randn(4, 4, 4, generator=torch.Generator().manual_seed(seed)).log_softmax(2),
            0,
        )

    def step(self, tokens):
        self.steps += 1
        return self.log_probs[self.steps - 1, tokens]

    def select(self, rows, sentences):
        pass


@pytest.mark.parametrize("seed", range(10))
def test_a_wide_beam_finds_the_likeliest_five_of_all_sequences(seed):
    table = Table(seed)
    candidates = [list(words) for length in range(5) for words in itertools.product([1, 2], repeat=length)]

    def score(words):
        path = [0, *words, 3][:5]
        return sum(table.log_probs[step, a, b] for step, (a, b) in enumerate(itertools.pairwise(path)))

    (found,) = Search(torch.tensor([4]), 0, 3, [0], 0.0).by_beam(table, 32, 5)
    assert [each.ids for each in found] == sorted(candidates, key=score, reverse=True)[:5]
    assert [each.score for each in found] == pytest.approx([float(score(each.ids)) for each in found])


def test_a_length_penalty_favours_longer_translations():
    def total(penalty):
        return sum(
            len(Search(torch.tensor([4]), 0, 3, [0], penalty).by_beam(Table(seed), 8)[0][0].ids) for seed in range(30)
        )

    assert total(0.0) < total(1.0)


@pytest.mark.parametrize("start_symbol", [False, True])
def test_hdf5_framing_travels_in_the_checkpoint(start_symbol):
    write_corpus()
    data = data_of("hdf5", start_symbol=start_symbol, predict="val.txt")
    trainer = trainer_with(max_epochs=1)
    trainer.fit(model_for(data), data)
    trainer.save_checkpoint("a.ckpt")
    model = load_model("a.ckpt")
    with open("val.txt") as file:
        assert model.translate(file.read().splitlines()) == [*itertools.chain(*trainer_with().predict(model, data))]
    with pytest.raises(DataError, match="start_symbol"):
        trainer_with().test(model, data_of("hdf5", start_symbol=not start_symbol))
