"""A causal language model of transformers."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from seqfeed.datamodules import DataError, LMBatch, TextDataModule, Tokenizer, load_tokenizer
from seqfeed.datamodules.toolkit import abilities_of, chatting_with, with_own_template

from .base import MODEL_KEY
from .language import CausalModel


class PretrainedLM(CausalModel):
    """Fine-tunes a causal LM of transformers, which is its `model`. No code that comes with one is ever run."""

    def __init__(
        self,
        name: str,
        *,
        attention: str | None = None,
        gradient_checkpointing: bool = False,
        lr: float = 2e-5,
        weight_decay: float = 0.0,
        warmup_steps: int = 20,
        **options: Any,
    ) -> None:
        """A causal LM of transformers.

        Args:
            name: Its name on the Hugging Face Hub, or its folder.
            attention: eager, sdpa or another implementation that transformers has. By default, transformers chooses.
            gradient_checkpointing: Compute each layer again for its gradients, which is slower and takes less memory.
            lr: The highest learning rate.
            weight_decay: Applies to matrices only.
            warmup_steps: The rate rises over this many steps, or over a fifth of the run if that is fewer.
        """
        pretrained = options.pop("pretrained", None)
        name = name.removeprefix("hf:") if isinstance(name, str) else os.fspath(name)
        super().__init__(lr=lr, weight_decay=weight_decay, warmup_steps=warmup_steps, **options)
        self.model = (pretrained or _opened(name, attention)).train()
        if gradient_checkpointing:
            self.model.gradient_checkpointing_enable()

    @classmethod
    def around(cls, model: Any, **options: Any) -> Self:
        """From a model that you have made or changed yourself."""
        return cls(model.name_or_path, pretrained=model, **options)

    @classmethod
    def described_by(cls, checkpoint: dict[str, Any], options: dict[str, Any]) -> Self:
        """From the checkpoint alone, without the Hub."""
        from transformers import AutoConfig, AutoModelForCausalLM
        from transformers.initialization import no_init_weights

        # A config could name a kernel to fetch.
        saved = {name: each for name, each in checkpoint[MODEL_KEY]["config"].items() if "implementation" not in name}
        with no_init_weights():
            model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**saved), trust_remote_code=False)
        model.tie_weights()
        return cls(**options | {"pretrained": model})

    @classmethod
    def from_folder(cls, folder: str, **options: Any) -> Self:
        """With the folder's own tokenizer, ready to generate."""
        model = cls(folder, **options)
        tokenizer = with_own_template(load_tokenizer(folder), folder)
        model._tokenizers = [tokenizer]
        model._data_format = {"framed": False, "chats": bool(tokenizer.chat and tokenizer.chat["texts"])}
        return model

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write the model, its tokenizer and any chat template, as transformers' `from_pretrained` opens them."""
        tokenizer: Any = self.tokenizer
        if not hasattr(tokenizer, "to_transformers"):
            raise DataError("transformers has no form for this tokenizer. Save `model.model` alone.")
        if self.is_for_chats:
            self.model.generation_config.eos_token_id = chatting_with(tokenizer).end_ids
        self.model.save_pretrained(folder)
        tokenizer.to_transformers().save_pretrained(folder)

    def hidden_states(self, batch: LMBatch) -> Tensor:
        raise NotImplementedError("A pretrained model has its own output layer. Call it for log-probabilities.")

    def forward(self, batch: LMBatch) -> Tensor:
        if not self._keeps_apart(batch):
            raise DataError(f"{type(self.model).__name__} can't keep packed records apart. Pass batch.unpacked().")
        return self._logits(batch).float().log_softmax(-1)

    def _losses(self, batch: LMBatch) -> Tensor:
        losses = self._losses_of_scored(batch)
        return losses.new_zeros(batch.mask.shape).masked_scatter(batch.mask, losses)

    def _summed_loss(self, batch: LMBatch) -> Tensor:
        return self._losses_of_scored(batch).sum()

    def _losses_of_scored(self, batch: LMBatch) -> Tensor:
        """Only scored positions reach the output layer, which in a small model is much of the work."""
        batch = batch if self._keeps_apart(batch) else batch.unpacked()
        scored = batch.host.mask.flatten().nonzero()[:, 0].to(self.device)
        targets, head = batch.targets.flatten()[scored], self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0].flatten(0, 1)[None, scored]):
            logits = self._logits(batch)[0]
        return functional.cross_entropy(logits.float(), targets, reduction="none")

    def _keeps_apart(self, batch: LMBatch) -> bool:
        return abilities_of(self.model).keeps_records_apart or not batch.host.reset[:, 1:].any()

    def _logits(self, batch: LMBatch) -> Tensor:
        positions = {"position_ids": batch.position_ids} if batch.host.reset[:, 1:].any() else {}
        logits: Tensor = self.model(input_ids=batch.inputs, use_cache=False, **positions).logits
        return logits

    @property
    def _window(self) -> int | None:
        return getattr(self.model.config, "max_position_embeddings", None)

    def _read_on(self, rows: list[list[int]], memory: dict[str, Any] | None) -> tuple[Tensor, dict[str, Any]]:
        limit = self._window or len(rows[0])
        memory = memory if memory and len(rows[0]) <= limit else {}
        unread = torch.tensor([ids[-1 if memory else -limit :] for ids in rows], device=self.device)
        # A prompt's logits would take more memory than all else.
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:]):
            output = self.model(input_ids=unread, use_cache=True, **memory)
        cache = {name: value for name, value in output.items() if name in ("cache", "past_key_values")}
        return output.logits[:, -1].float().log_softmax(1), cache

    def _memory_of(self, rows: Tensor, memory: dict[str, Any]) -> dict[str, Any]:
        """A cache that can't choose rows is dropped, and made again by the next step."""
        memory = {name: cache for name, cache in memory.items() if hasattr(cache, "reorder_cache")}
        for cache in memory.values():
            cache.reorder_cache(rows)
        return memory

    def _misfit(self, tokenizers: list[Tokenizer]) -> str | None:
        (tokenizer,) = tokenizers
        if tokenizer.vocab_size > (size := self.model.get_input_embeddings().num_embeddings):
            return (
                f"The data has {tokenizer.vocab_size:,} ids, but the model only {size:,}. Give it the model's own "
                "`tokenizer`; or if you added tokens, call model.model.resize_token_embeddings first."
            )
        return None

    def _meet(self, data: object, *, training: bool = False) -> None:
        """A checkpoint's vocabulary was compared with the model's own when its run began."""
        if isinstance(data, TextDataModule) and not self._tokenizers and not data.layout.has_pairs:
            tokenizer = data.tokenizers[0]
            if tokenizer.special_ids and any(map(str.__ne__, self._own_spellings(), tokenizer.spellings())):
                raise DataError(f"The data's ids aren't those of {self.hparams['name']}. Give it that `tokenizer`.")
        super()._meet(data, training=training)

    def _own_spellings(self) -> list[str]:
        with suppress(DataError):  # a model may come without its tokenizer
            return load_tokenizer(tokenizer_of(name)).spellings() if (name := self.hparams["name"]) else []
        return []

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"config": json.loads(self.model.config.to_json_string(use_diff=False))}


def tokenizer_of(name: str) -> str:
    """What the option `tokenizer` calls a model's own."""
    return name if name.startswith("hf:") or Path(name).is_dir() else f"hf:{name}"


def _opened(name: str, attention: str | None) -> Any:
    """In float32, as small updates would be lost in the 16 bits that many models are stored in."""
    from transformers import AutoModelForCausalLM

    if attention and not attention.isidentifier():
        raise DataError(f"`attention` must be one that transformers has, such as sdpa, but is {attention!r}.")
    try:
        options = {"dtype": torch.float32, "attn_implementation": attention, "trust_remote_code": False}
        return AutoModelForCausalLM.from_pretrained(name, **options)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise DataError(f"The model {name} can't be opened: {cause} Check the name and its files.") from error
