"""What the language models share: scoring text, and writing more of it."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from seqfeed.datamodules import DataError, LMBatch, Tokenizer
from seqfeed.datamodules.toolkit import check_count

from .base import TextModel


class CausalModel(TextModel):
    size_options = ("vocab_size",)

    @abstractmethod
    def _read_on(self, ids: list[int], memory: Any) -> tuple[Tensor, Any]:
        """The hidden state after `ids`, and the memory for the next call, which adds one id. It starts as None."""

    @property
    def tokenizer(self) -> Tokenizer:
        return self.tokenizers[0]

    def predict_step(self, batch: LMBatch, batch_idx: int) -> Tensor:
        """`[B, T]`: each target's log-probability."""
        return -self.losses(batch)

    def generate(
        self,
        prompt: str = "",
        max_tokens: int = 200,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> str:
        """The prompt and what follows it. A model trained on packed sequences stops at the end of one.

        Args:
            prompt: The text to go on from.
            max_tokens: The most tokens to add.
            temperature: Lower is safer; 0 always takes the likeliest token.
            top_k: Draw from this many likeliest tokens only.
            top_p: Draw from the fewest likeliest tokens that hold this share of the probability.
            seed: Makes the draw repeatable.
        """
        check_count(top_k=top_k)
        check_count(0, max_tokens=max_tokens)
        if temperature < 0 or not (top_p is None or 0 < top_p <= 1):
            raise DataError(f"`temperature` ({temperature}) can't be negative, and `top_p` ({top_p}) lies in (0, 1].")
        tokenizer, framed = self.tokenizer, self._data_format["framed"]
        given = tokenizer.encode(prompt)
        opening = tokenizer.vocab_size - 1 if tokenizer.line_end_id is None else tokenizer.line_end_id
        ids = [tokenizer.special_ids["bos"], *given] if framed else list(given) or [opening]
        first, memory = len(ids), None
        unwritable = {tokenizer.pad_id, tokenizer.bos_id, tokenizer.unk_id if tokenizer.is_characters else None}
        banned = [token for token in unwritable - {tokenizer.eos_id} if token is not None]
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        with self._inferring():
            for _ in range(max_tokens):
                hidden, memory = self._read_on(ids, memory)
                log_probs = self.output(hidden).cpu()
                log_probs[banned] = -torch.inf
                token = _draw(log_probs, temperature, top_k, top_p, generator)
                if framed and token == tokenizer.eos_id:
                    break
                ids.append(token)
        # The prompt is returned as it was written, though its ids may have lost something.
        added = tokenizer.decode(given + ids[first:])[len(tokenizer.decode(given)) :]
        return prompt + (added.lstrip(" ") if tokenizer.token_separator and prompt[-1:].isspace() else added)

    def _format_of(self, data: Any) -> dict[str, Any]:
        return {"framed": data.layout.has_records and data.tokenizer.bos_id is not None, "window": data.seq_len}


def _draw(
    log_probs: Tensor, temperature: float, top_k: int | None, top_p: float | None, generator: torch.Generator | None
) -> int:
    if temperature == 0:
        return int(log_probs.argmax())
    tokens = None
    if top_k or top_p:
        log_probs, tokens = log_probs.topk(min(top_k or len(log_probs), len(log_probs)))
    cumulative = ((log_probs.double() - log_probs.max()) / temperature).softmax(0).cumsum(0)
    if top_p:
        cumulative = cumulative[: int(torch.searchsorted(cumulative, top_p)) + 1]
    point = torch.rand((), dtype=torch.float64, generator=generator) * cumulative[-1]
    place = int(torch.searchsorted(cumulative, point, right=True))
    return place if tokens is None else int(tokens[place])
