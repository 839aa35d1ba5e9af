"""Tiny models of transformers, and a tokenizer with a chat template, all made on the spot."""

from functools import cache

import torch
import transformers
from lightning.pytorch import LightningModule
from pretrained import small_bpe

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SPECIAL = ["<|begin|>", "<|im_start|>", "<|im_end|>"]
_DECODER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_SHAPES = {
    "llama": _DECODER,
    "mistral": {**_DECODER, "num_key_value_heads": 1, "sliding_window": 3},
    "lfm2": {**_DECODER, "num_key_value_heads": 1, "layer_types": ["conv", "full_attention"]},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
    "opt": {**_DECODER, "ffn_dim": 32, "word_embed_proj_dim": 16},
    "bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 2},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 2},
    "bart": {
        "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2,
        "decoder_attention_heads": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32,
    },
}  # fmt: skip


def tiny(architecture, vocab_size=16, attention=None, causal=None):
    """Without dropout."""
    torch.manual_seed(0)
    tokens = {"vocab_size": vocab_size, "bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(architecture, **_SHAPES[architecture], **tokens)
    for name, value in config.to_dict().items():
        if "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)
    is_causal = causal or not config.is_encoder_decoder
    cls = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSeq2SeqLM
    return cls.from_config(config, attn_implementation=attention)


@cache
def _definition():
    return small_bpe(SPECIAL, size=500).to_str()


def chat_tokenizer(template=CHATML, backend=None):
    import tokenizers

    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend or tokenizers.Tokenizer.from_str(_definition()),
        bos_token="<|begin|>",
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template,
    )


class Tuning(LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return self.model(**batch.for_transformers()).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
