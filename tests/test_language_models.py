import shutil

import pytest
import torch
from support import WHOLE, model_for, sentences, trainer_with, write

from seqfeed.datamodules import ChunkDataModule, DataError, LMBatch, PackedDataModule, StreamDataModule
from seqfeed.models import CharRNN, PredictionWriter, load_model

VARIANTS = [
    {"cell": "lstm"},
    {"cell": "gru"},
    {"cell": "rnn", "softmax": "adaptive", "cutoffs": [6, 10]},
    {"transformer": True},
]
variants = pytest.mark.parametrize("variant", VARIANTS, ids=str)


def alone(model, ids):
    ids = torch.tensor([ids])
    reset = torch.arange(ids.shape[1])[None] == 0
    return model.eval()(LMBatch(ids, ids, reset, 0))[0].detach()


@variants
@pytest.mark.parametrize("separator", [False, True])
def test_a_packed_sentence_scores_as_it_does_alone(variant, separator):
    texts, whole = [*sentences(30), ""], "transformer" in variant
    options = {"seq_len": 12 if whole else 5, "eval_batch_size": 3, "whole": whole, "separator": separator}
    data = PackedDataModule(texts, predict=texts, **options, **WHOLE)
    model, writer, tokenizer = model_for(data, **variant), PredictionWriter(), data.tokenizer
    trainer_with(writer).predict(model, data)
    framed = [[tokenizer.bos_id, *tokenizer.encode(text), tokenizer.eos_id] for text in texts]
    expected = [float(alone(model, ids[:-1])[range(len(ids) - 1), ids[1:]].sum()) for ids in framed]
    assert writer.predictions == pytest.approx(expected, abs=1e-4)


def test_carried_state_scores_a_stream_as_one_long_window():
    text = write("a.txt", " ".join(sentences(20)))
    data = StreamDataModule(text, predict=text, seq_len=7, eval_batch_size=1, **WHOLE)
    model, writer = model_for(data), PredictionWriter()
    trainer_with(writer).predict(model, data)
    ids = data.part("predict").corpora[0].ids[:].tolist()
    assert writer.predictions == pytest.approx(alone(model, ids[:-1])[range(len(ids) - 1), ids[1:]].tolist(), abs=1e-5)


@variants
def test_a_model_learns_a_text_and_writes_it_from_its_checkpoint_alone(variant):
    data = StreamDataModule(write("a.txt", "the quick fox\n" * 200), tokenizer="char", batch_size=8, seq_len=20)
    model, trainer = model_for(data, dropout=0.0, lr=0.03, **variant), trainer_with(max_epochs=6)
    trainer.fit(model, data)
    trainer.save_checkpoint("kept/a.ckpt")
    shutil.rmtree("cache")
    shutil.move("a.txt", "gone.txt")
    for loaded in type(model).load_from_checkpoint("kept/a.ckpt"), load_model("kept/a.ckpt"):
        assert loaded.generate("the q", 51, temperature=0) == "the quick fox\n" * 4


@pytest.fixture
def untrained(request):
    data = ChunkDataModule(["abcdefghij" * 9], seq_len=30, batch_size=1, **WHOLE)
    model = model_for(data, **request.param)
    trainer_with(max_steps=1).fit(model, data)
    return model


@pytest.mark.parametrize("untrained", VARIANTS, indirect=True, ids=str)
def test_sampling_keeps_to_top_k_and_top_p_of_the_full_forward_pass(untrained):
    def likeliest_first(text):
        probabilities = alone(untrained, untrained.tokenizer.encode(text))[-1].exp()[1:]  # <unk> is never written
        values, tokens = (probabilities / probabilities.sum()).sort(descending=True)
        return values, untrained.tokenizer.decode(tokens + 1)

    greedy = untrained.generate("abc", 20, temperature=0)
    assert all(greedy[n] == likeliest_first(greedy[:n])[1][0] for n in range(3, 23))
    values, symbols = likeliest_first("abc")
    for options, count in ({"top_k": 3}, 3), ({"top_p": float(values[:2].sum()) - 1e-3}, 2), ({"temperature": 1e-9}, 1):
        assert {untrained.generate("abc", 1, seed=seed, **options)[-1] for seed in range(80)} == set(symbols[:count])
    assert untrained.generate(seed=1) == untrained.generate(seed=1) != untrained.generate(seed=2)


def test_another_vocabulary_of_the_same_size_is_refused():
    first, second = (ChunkDataModule([text * 9], val=[text], seq_len=4, batch_size=2) for text in ("abc", "xyz"))
    model = CharRNN(first.vocab_size, hidden_size=4)
    trainer_with(max_steps=1).fit(model, first)
    with pytest.raises(DataError, match="another vocabulary"):
        trainer_with().validate(model, second)
    with pytest.raises(DataError, match="another vocabulary"):
        trainer_with(max_steps=1).fit(model, second.train_dataloader())
