"""Many samples at once, and the short cuts that make decoding fast."""

import pytest
import torch
from small_transformers import tiny
from support import WHOLE, model_for, sentences, trainer_with
from test_language_models import VARIANTS, alone
from torch.nn import functional

from seqfeed.datamodules import PackedDataModule
from seqfeed.models import PretrainedLM, Sampling, language, load_model
from seqfeed.models.linear import fastest_linear_layers, linear


def model_of(variant):
    """Untrained, but with weights large enough that each token depends on all before it."""
    data = PackedDataModule(sentences(30), whole=True, seq_len=30, **WHOLE)
    is_pretrained = isinstance(variant, str)
    model = PretrainedLM.around(tiny(variant)) if is_pretrained else model_for(data, **variant)
    (trainer := trainer_with(max_steps=1)).fit(model, data)
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    trainer.save_checkpoint("a.ckpt")
    return model


@pytest.mark.parametrize("variant", [*VARIANTS, "llama", "mistral", "lfm2", "gpt2", "bloom", "mamba"], ids=str)
def test_each_sample_goes_on_from_its_own_text_while_others_end(variant, monkeypatch):
    model, drawn_from = model_of(variant), []
    tokenizer, loaded = model.tokenizer, load_model("a.ckpt")
    a, b, c = tokenizer.encode("w1 w2 w3")
    end = tokenizer.eos_id
    script = iter([[a, end, b, c], [end, a, b], [c, c], [a, end], [end], [end]])

    def draw(self, log_probs):
        drawn_from.extend(log_probs[:, [a, b, c, end]])
        return torch.tensor(next(script))

    monkeypatch.setattr(Sampling, "draw", draw)
    monkeypatch.setattr(language, "_SAMPLES_AT_ONCE", 4)
    assert loaded.generate("w3", num_samples=5) == ["w3 w1", "w3", "w3 w2 w1 w3 w1", "w3 w3 w2 w3", "w3"]
    texts = [*[[]] * 4, [a], [b], [c], [b, a], [c, b], [b, a, c], [c, b, c], [b, a, c, a], []]
    expected = [alone(model, [tokenizer.bos_id, c, *ids])[-1, [a, b, c, end]] for ids in texts]
    torch.testing.assert_close(drawn_from, expected, atol=1e-3, rtol=0)


def test_a_loaded_pretrained_model_keeps_its_weights_tied():
    model_of("gpt2")
    loaded = load_model("a.ckpt").model
    assert loaded.get_output_embeddings().weight is loaded.get_input_embeddings().weight


@pytest.mark.parametrize("sharpness", [0.1, 2, 9])
def test_top_p_of_a_large_vocabulary_is_that_of_sorting_it_all(sharpness):
    log_probs = (torch.randn(20, 20_000) * sharpness).log_softmax(1)
    options = {"top_p": 0.9, "temperature": 0.8, "seed": 1}
    assert Sampling(**options).draw(log_probs).equal(Sampling(top_k=20_000, **options).draw(log_probs))


@pytest.mark.parametrize("shape", [(), (0,), (1,), (7,), (3, 5), (11, 9)])
def test_the_fastest_linear_layer_gives_what_torch_gives(shape):
    inputs, weight, bias = torch.randn(*shape, 600)[..., ::2], torch.randn(500, 300)[100:], torch.randn(500)[100:]
    with torch.no_grad():
        for given in (inputs, weight), (inputs, weight, bias), (inputs, weight.T.contiguous().T, bias):
            torch.testing.assert_close(linear(*given), functional.linear(*given), atol=1e-3, rtol=0)


def test_such_layers_keep_their_gradients_and_are_put_back():
    layer = torch.nn.Linear(300, 400)
    with fastest_linear_layers(layer, layer.weight.device):
        layer(torch.ones(2, 300)).sum().backward()
    assert layer.weight.grad.eq(2).all() and "forward" not in vars(layer)
