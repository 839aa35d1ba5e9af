import math

import numpy as np
import pytest
import sacrebleu
import torch
from support import WHOLE, sentences, trainer_with, write
from torch import nn
from torch.nn import functional

from seqfeed.datamodules import ChunkDataModule, LMBatch, ParallelDataModule, StreamDataModule
from seqfeed.models import CharRNN, TokenScores, TranslationScores, weighted_loss
from seqfeed.models.layers import Dropout
from seqfeed.models.output import OutputLayer


def batch_of(targets):
    targets = torch.as_tensor(targets)
    return LMBatch(targets, targets, targets < 0, int((targets >= 0).sum()))


def uniform(size):
    model = CharRNN(size, hidden_size=4)
    nn.init.zeros_(model.output.weight)
    return model


@pytest.mark.parametrize("lanes", [1, 3, 10])
def test_a_uniform_model_has_the_vocabulary_size_as_perplexity(lanes):
    data, model = StreamDataModule(np.arange(101), val=np.arange(101), eval_batch_size=lanes, seq_len=7), uniform(101)
    (scores,) = trainer_with().validate(model, data, verbose=False)
    assert scores["val_perplexity"] == pytest.approx(101) and model._metrics[0].sums[1] == 100


def test_tokens_are_averaged_rather_than_batches():
    scores = TokenScores()
    scores.update(torch.tensor([[10.0, math.nan]]), batch_of([[0, -100]]))
    scores.update(torch.ones(1, 9), batch_of([[0] * 9]))
    assert scores.compute()["loss"] == pytest.approx(1.9)
    scores.update(torch.tensor([[math.nan]]), batch_of([[0]]))
    assert scores.compute()["loss"].isnan()


@pytest.mark.parametrize(("kind", "name"), [("char", "val_bpc"), ("byte", "val_bpb"), ("bpe", "val_bpb")])
def test_bits_are_per_character_or_per_byte(kind, name):
    text = "x été à côté " * 20
    data = ChunkDataModule(write("a.txt", text), val="a.txt", tokenizer=kind)
    (scores,) = trainer_with().validate(uniform(data.vocab_size), data, verbose=False)
    size = {"char": len(text) - 1, "byte": len(text.encode()) - 1, "bpe": len(text.encode())}[kind]
    assert scores[name] == pytest.approx(math.log2(data.vocab_size) * (data.summary()["val"]["tokens"] - 1) / size)


@pytest.mark.parametrize(("cutoffs", "smoothing"), [((), 0.0), ((), 0.1), ((100, 1000, 4999, 9000), 0.0)])
def test_the_fused_loss_has_the_value_and_gradients_of_the_plain_one(cutoffs, smoothing):
    layer, hidden = OutputLayer(nn.Parameter(torch.randn(5000, 8)), cutoffs), torch.randn(3, 400, 8, requires_grad=True)
    batch = batch_of(torch.randint(4999, (3, 400)).masked_fill(torch.rand(3, 400) < 0.1, -100))
    log_probs = layer(hidden)
    torch.testing.assert_close(log_probs.exp().sum(2), torch.ones(3, 400))
    plain = functional.nll_loss(log_probs.transpose(1, 2), batch.targets, reduction="none")
    torch.testing.assert_close(layer.losses(hidden, batch), plain)
    losses = layer.summed_loss(hidden, batch, smoothing), weighted_loss(log_probs, batch, smoothing)
    torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
    gradients = [torch.autograd.grad(loss / 1000, [hidden, *layer.parameters()]) for loss in losses]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    dropped = Dropout(share)(torch.ones(333, 1001))
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("tokenize", ["13a", "none"])
def test_bleu_and_chrf_agree_with_sacrebleu(tokenize):
    references = [f"{text}, Straße." if n % 7 else "no" for n, text in enumerate(sentences(60))]
    translations = [text.replace("w3", "w44").replace(" w5", "") if n % 9 else "" for n, text in enumerate(references)]
    data, scores = (
        ParallelDataModule([("a", "b")], val=[("a", text) for text in references]),
        TranslationScores(tokenize),
    )
    for batch in data.val_dataloader():
        scores.update([translations[record] for record in batch.index], batch)
    bleu = sacrebleu.corpus_bleu(translations, [references], tokenize=tokenize).score
    chrf = sacrebleu.corpus_chrf(translations, [references]).score
    assert 20 < bleu < 90 and scores.compute() == pytest.approx({"bleu": bleu, "chrf": chrf}, abs=1e-3)


def test_the_weighted_loss_of_one_batch_is_its_mean():
    (batch,) = ChunkDataModule(np.arange(7), batch_size=2, seq_len=4, **WHOLE).train_dataloader()
    logits = torch.randn(2, 4, 7)
    torch.testing.assert_close(
        weighted_loss(logits, batch), functional.cross_entropy(logits.transpose(1, 2), batch.targets)
    )
