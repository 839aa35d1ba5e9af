"""What the language models share: scoring text, and writing more of it."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from seqfeed.datamodules import DataError, LMBatch, Tokenizer
from seqfeed.datamodules.toolkit import chatting_with, check_count

from .base import TextModel


class CausalModel(TextModel):
    size_options = ("vocab_size",)

    @abstractmethod
    def _read_on(self, ids: list[int], memory: Any) -> tuple[Tensor, Any]:
        """The log-probabilities after `ids`, and the memory for the next call, which adds one id. It starts as None."""

    @property
    def tokenizer(self) -> Tokenizer:
        return self.tokenizers[0]

    @property
    def is_for_chats(self) -> bool:
        return bool(self._data_format.get("chats"))

    def predict_step(self, batch: LMBatch, batch_idx: int) -> Tensor:
        """`[B, T]`: each target's log-probability."""
        return -self.losses(batch)

    def generate(
        self,
        prompt: str | list[dict[str, Any]] = "",
        max_tokens: int = 200,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> str:
        """The prompt and what follows it. A model trained on packed sequences stops at the end of one.

        A model trained on chats gives only its answer.

        Args:
            prompt: The text to go on from. For chats it is the user's message, or a list of all messages so far.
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
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        draw = partial(_draw, temperature=temperature, top_k=top_k, top_p=top_p, generator=generator)
        tokenizer, framed = self.tokenizer, self._data_format["framed"]
        if self.is_for_chats:
            chatting = chatting_with(tokenizer)
            return tokenizer.decode(
                self._written(chatting.prompt_ids(prompt), max_tokens, chatting.end_ids, draw)
            ).strip()
        if not isinstance(prompt, str):
            raise DataError("This model wasn't trained on chats. Give it text as its prompt.")
        given = tokenizer.encode(prompt)
        opening = tokenizer.vocab_size - 1 if tokenizer.line_end_id is None else tokenizer.line_end_id
        ids = [tokenizer.special_ids["bos"], *given] if framed else given or [opening]
        written = self._written(ids, max_tokens, [tokenizer.eos_id] * framed, draw)
        # The prompt is returned as it was written, though its ids may have lost something.
        added = tokenizer.decode(given + written)[len(tokenizer.decode(given)) :]
        return prompt + (added.lstrip(" ") if tokenizer.token_separator and prompt[-1:].isspace() else added)

    def _written(self, given: list[int], most: int, ends: list[Any], draw: Callable[[Tensor], int]) -> list[int]:
        tokenizer, ids, memory = self.tokenizer, list(given), None
        unwritable = {tokenizer.pad_id, tokenizer.bos_id, tokenizer.unk_id if tokenizer.is_characters else None}
        banned = [token for token in unwritable - {tokenizer.eos_id, *ends} if token is not None]
        with self._inferring():
            for _ in range(most):
                log_probs, memory = self._read_on(ids, memory)
                log_probs = log_probs[: tokenizer.vocab_size].cpu()
                log_probs[banned] = -torch.inf
                if (token := draw(log_probs)) in ends:
                    break
                ids.append(token)
        return ids[len(given) :]

    def _format_of(self, data: Any) -> dict[str, Any]:
        framed = data.layout.has_records and data.tokenizer.bos_id is not None
        is_for_chats = data.layout.has_chats and data.tokenizer.chat is not None
        return {"framed": framed, "window": data.seq_len} | ({"chats": True} if is_for_chats else {})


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
