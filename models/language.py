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
_SAMPLES_AT_ONCE, _SAMPLED_TOKENS_AT_ONCE = 256, 1 << 14

Prompt = str | list[dict[str, Any]]


class CausalModel(TextModel):
    size_options = ("vocab_size",)

    @abstractmethod
    def _read_on(self, rows: list[list[int]], memory: Any) -> tuple[Tensor, Any]:
        """`[rows, V]`: the log-probabilities after rows of equally many ids.

        It also gives the memory for the next call, which adds one id to each row. That starts as None.
        """

    @abstractmethod
    def _memory_of(self, rows: Tensor, memory: Any) -> Any:
        """The memory of only these rows. One may be named several times."""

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
        samples = self._samples(prompt, num_samples or 1, max_tokens, sampling)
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

    def _samples(self, prompt: Prompt, count: int, max_tokens: int, sampling: Sampling) -> list[str]:
        tokenizer, framed = self.tokenizer, self._data_format["framed"]
        if self.is_for_chats:
            chatting = chatting_with(tokenizer)
            answers = self._written(chatting.prompt_ids(prompt), count, max_tokens, chatting.end_ids, sampling)
            return [tokenizer.decode(answer).strip() for answer in answers]
        if not isinstance(prompt, str):
            raise DataError("This model wasn't trained on chats. Give it text as its prompt.")
        given = tokenizer.encode(prompt)
        opening = tokenizer.vocab_size - 1 if tokenizer.line_end_id is None else tokenizer.line_end_id
        ids = [tokenizer.special_ids["bos"], *given] if framed else given or [opening]
        written = self._written(ids, count, max_tokens, [tokenizer.eos_id] * framed, sampling)
        # The prompt is returned as it was written, though its ids may have lost something.
        prompt_end, has_space = len(tokenizer.decode(given)), tokenizer.token_separator and prompt[-1:].isspace()
        added = (tokenizer.decode(given + each)[prompt_end:] for each in written)
        return [prompt + (text.lstrip(" ") if has_space else text) for text in added]

    def _written(self, given: list[int], count: int, most: int, ends: list[Any], sampling: Sampling) -> list[list[int]]:
        """`count` continuations of the given ids, each without the one of the `ends` that stopped it."""
        samples = [list(given) for _ in range(count)]
        at_once = min(max(_SAMPLED_TOKENS_AT_ONCE // (len(given) + most), 1), _SAMPLES_AT_ONCE)
        with self._inferring():
            for first in range(0, count, at_once):
                self._write_on(samples[first : first + at_once], most, ends, sampling)
        return [ids[len(given) :] for ids in samples]

    def _write_on(self, rows: list[list[int]], most: int, ends: list[Any], sampling: Sampling) -> None:
        """Append to rows that begin alike. That beginning is read once, and a row that has ended is read no more."""
        tokenizer, unread, memory = self.tokenizer, rows[:1], None
        unwritable = {tokenizer.pad_id, tokenizer.bos_id, tokenizer.unk_id if tokenizer.is_characters else None}
        banned = torch.tensor(sorted(unwritable - {None, tokenizer.eos_id, *ends}), dtype=torch.int64)
        for _ in range(most):
            log_probs, memory = self._read_on(unread, memory)
            log_probs = log_probs[:, : tokenizer.vocab_size].cpu().index_fill_(1, banned, -torch.inf)
            tokens = sampling.draw(log_probs.expand(len(rows), -1)).tolist()
            if not (going := [row for row, token in enumerate(tokens) if token not in ends]):
                return
            for row in going:
                rows[row].append(tokens[row])
            if len(going) != len(unread):
                parents = going if len(unread) > 1 else [0] * len(going)
                memory = self._memory_of(torch.tensor(parents, device=self.device), memory)
            rows = unread = [rows[row] for row in going]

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
