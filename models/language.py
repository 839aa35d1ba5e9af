"""What the language models share: scoring text, and writing more of it."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from seqfeed.datamodules import UNSCORED, DataError, LMBatch, Tokenizer
from seqfeed.datamodules.toolkit import chatting_with, check_count

from .base import TextModel
from .lines import LineError, LineScore, check_length, groups_of, padded
from .sampling import Sampling

MAX_LINE_TOKENS = 100_000
_TOKENS_AT_ONCE = 4096

Prompt = str | list[dict[str, Any]]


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
        prompt: Prompt = "",
        max_tokens: int = 200,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        num_samples: int | None = None,
    ) -> Any:
        """The prompt and what follows it. A model trained on packed sequences stops at the end of one.

        A model trained on chats gives only its answer.

        Args:
            prompt: The text to go on from. For chats it is the user's message, or a list of all messages so far.
            max_tokens: The most tokens to add.
            temperature: Lower is safer; 0 always takes the likeliest token.
            top_k: Sample from this many likeliest tokens only.
            top_p: Sample from the fewest likeliest tokens that hold this share of the probability.
            seed: Makes the sample repeatable.
            num_samples: Give a list of this many texts.
        """
        check_count(0, max_tokens=max_tokens)
        check_count(num_samples=num_samples)
        sampling = Sampling(temperature, top_k, top_p, seed)
        samples = [self._sample(prompt, max_tokens, sampling) for _ in range(num_samples or 1)]
        return samples if num_samples else samples[0]

    def score(self, lines: Sequence[Any]) -> list[LineScore]:
        """Each line from a fresh state, through its end. For chats, each is a conversation or a (prompt, answer)."""
        encoded = list(self._encoded_chats(lines) if self.is_for_chats else map(self._encoded_line, lines))
        rows = []
        for number, (inputs, targets) in enumerate(encoded):
            check_length(number, len(inputs), MAX_LINE_TOKENS)
            rows += [(number, *window) for window in _windows(inputs, targets, self._window or len(inputs))]
        sums = torch.zeros(len(lines), dtype=torch.float64)
        with self._inferring():
            for group in groups_of([len(inputs) for _, inputs, _ in rows], _TOKENS_AT_ONCE):
                numbers, input_rows, target_rows = zip(*(rows[row] for row in group), strict=True)
                reset = (torch.arange((ids := padded(input_rows, 0)).shape[1]) == 0).expand_as(ids)
                losses = self.losses(LMBatch(ids, padded(target_rows, UNSCORED), reset, 0).to(self.device))
                sums.index_add_(0, torch.tensor(numbers), -losses.cpu().double().sum(1))
        counts = (len(targets) - targets.count(UNSCORED) for _, targets in encoded)
        return list(map(LineScore, sums.tolist(), counts))

    @property
    def _window(self) -> int | None:
        """How far back it has learnt to look, if not without end."""
        window: int = self._data_format["window"]
        return window

    def _encoded_line(self, line: str) -> tuple[list[int], list[int]]:
        """Its inputs and targets, as training would have had them."""
        tokenizer = self.tokenizer
        if self._data_format["framed"]:
            ids = [tokenizer.special_ids["bos"], *tokenizer.encode(line), tokenizer.special_ids["eos"]]
        elif (end := tokenizer.line_end_id) is None:
            ids = tokenizer.encode(line)
        else:
            ids = (
                [end, *tokenizer.encode(line + "\n")]
                if tokenizer.has_documents
                else [end, *tokenizer.encode(line), end]
            )
        return ids[:-1], ids[1:]

    def _encoded_chats(self, chats: Sequence[Any]) -> Iterator[tuple[list[int], list[int]]]:
        for number, chat in enumerate(chats):
            try:
                ids, scored = chatting_with(self.tokenizer).scored_ids(chat)
            except DataError as error:
                raise LineError(number, f"can't be scored. {error}") from None
            yield ids[:-1], [token if is_scored else UNSCORED for token, is_scored in zip(ids, scored, strict=True)][1:]

    def _sample(self, prompt: Prompt, max_tokens: int, sampling: Sampling) -> str:
        tokenizer, framed = self.tokenizer, self._data_format["framed"]
        if self.is_for_chats:
            chatting = chatting_with(tokenizer)
            return tokenizer.decode(
                self._written(chatting.prompt_ids(prompt), max_tokens, chatting.end_ids, sampling)
            ).strip()
        if not isinstance(prompt, str):
            raise DataError("This model wasn't trained on chats. Give it text as its prompt.")
        given = tokenizer.encode(prompt)
        opening = tokenizer.vocab_size - 1 if tokenizer.line_end_id is None else tokenizer.line_end_id
        ids = [tokenizer.special_ids["bos"], *given] if framed else given or [opening]
        written = self._written(ids, max_tokens, [tokenizer.eos_id] * framed, sampling)
        # The prompt is returned as it was written, though its ids may have lost something.
        added = tokenizer.decode(given + written)[len(tokenizer.decode(given)) :]
        return prompt + (added.lstrip(" ") if tokenizer.token_separator and prompt[-1:].isspace() else added)

    def _written(self, given: list[int], most: int, ends: list[Any], sampling: Sampling) -> list[int]:
        tokenizer, ids, memory = self.tokenizer, list(given), None
        unwritable = {tokenizer.pad_id, tokenizer.bos_id, tokenizer.unk_id if tokenizer.is_characters else None}
        banned = [token for token in unwritable - {tokenizer.eos_id, *ends} if token is not None]
        with self._inferring():
            for _ in range(most):
                log_probs, memory = self._read_on(ids, memory)
                log_probs = log_probs[: tokenizer.vocab_size].cpu()
                log_probs[banned] = -torch.inf
                if (token := int(sampling.draw(log_probs[None]))) in ends:
                    break
                ids.append(token)
        return ids[len(given) :]

    def _format_of(self, data: Any) -> dict[str, Any]:
        framed = data.layout.has_records and data.tokenizer.bos_id is not None
        is_for_chats = data.layout.has_chats and data.tokenizer.chat is not None
        return {"framed": framed, "window": data.seq_len} | ({"chats": True} if is_for_chats else {})


def _windows(inputs: list[int], targets: list[int], width: int) -> Iterator[tuple[list[int], list[int]]]:
    """Each after the first scores only its later half, so that every target has some context."""
    if inputs:
        yield inputs[:width], targets[:width]
    context = width // 2
    for start in range(width, len(inputs), max(width - context, 1)):
        stop = start + width - context
        yield inputs[start - context : stop], [UNSCORED] * context + targets[start:stop]
