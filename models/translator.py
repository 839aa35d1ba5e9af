"""What the translators share: label smoothing, beam search, BLEU and chrF."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqfeed.datamodules import DataError, PairBatch, Tokenizer
from seqfeed.datamodules.toolkit import check_count

from .attention import Memory
from .base import TextModel
from .beam import beam_search
from .metrics import TranslationScores

_SPARE_TOKENS = 10
_SOURCE_TOKENS_AT_ONCE = 4096


class Translator(TextModel):
    size_options = ("source_vocab_size", "target_vocab_size")

    def __init__(
        self,
        *,
        label_smoothing: float = 0.1,
        beam_size: int = 5,
        length_penalty: float = 1.0,
        max_length_ratio: float = 3.0,
        bleu_tokenize: str = "13a",
        **options: Any,
    ) -> None:
        """Options of training and search.

        Args:
            label_smoothing: In training only. Reported perplexity is unsmoothed.
            beam_size: 1 is greedy search.
            length_penalty: Candidates compete by log-probability / length ** this.
            max_length_ratio: A translation has at most this many tokens for each of its source's, and ten more.
            bleu_tokenize: sacrebleu's `tokenize`; none for text that is tokenised already.
        """
        check_count(beam_size=beam_size)
        super().__init__(**options)
        TranslationScores(bleu_tokenize)  # refuses an unknown one before training

    @abstractmethod
    def encode(self, source: Tensor, lengths: Tensor) -> Memory: ...

    @abstractmethod
    def decode(self, inputs: Tensor, memory: Memory, past: Any = None) -> Tensor:
        """Hidden states for whole targets; or with `past`, which it brings up to date, for one more step."""

    @abstractmethod
    def _empty_past(self) -> Any:
        """What a decoder remembers between steps. Its `select(rows)` gives the same for other rows."""

    @property
    def source_tokenizer(self) -> Tokenizer:
        return self.tokenizers[0]

    @property
    def target_tokenizer(self) -> Tokenizer:
        return self.tokenizers[1]

    def hidden_states(self, batch: PairBatch) -> Tensor:
        return self.decode(batch.target_inputs, self.encode(batch.source, batch.source_lengths.clamp(min=1)))

    def predict_step(self, batch: PairBatch, batch_idx: int) -> list[str]:
        """A translation for each row."""
        return list(map(self.target_tokenizer.decode, self.search(batch.source, batch.source_lengths)))

    def search(self, source: Tensor, lengths: Tensor, beam_size: int | None = None) -> list[list[int]]:
        """The ids of each row's translation. An empty source has an empty one."""
        check_count(beam_size=beam_size)
        tokenizer, options = self.target_tokenizer, self.hparams
        start, end = tokenizer.target_frame.before[0], tokenizer.special_ids["eos"]
        banned = [token for token in {tokenizer.pad_id, start} - {end} if token is not None]
        tags = torch.tensor(list(self.source_tokenizer.tag_ids.values()), dtype=torch.int64, device=source.device)
        (before, after), width = self._source_frame(), source.shape[1]
        has_tag = torch.isin(source[:, min(len(before), width - 1)], tags)
        empty = lengths <= len(before + after) + has_tag
        limits = (lengths * options["max_length_ratio"] + _SPARE_TOKENS).long().masked_fill(empty, 1)
        with self._inferring():
            decoding = _Decoding(self, self.encode(source, lengths.clamp(min=1)))
            width = beam_size or options["beam_size"]
            found = beam_search(decoding, limits, start, end, banned, width, options["length_penalty"])
        return [[] if blank else ids for ids, blank in zip(found, empty.tolist(), strict=True)]

    def translate(self, sentences: str | Sequence[str], beam_size: int | None = None, *, tag: str | None = None) -> Any:
        """The translation of one sentence, or a list in the order given. `tag` is that of a training corpus."""
        if isinstance(sentences, str):
            return self.translate([sentences], beam_size, tag=tag)[0]
        tokenizer, (before, after) = self.source_tokenizer, self._source_frame()
        before += self._ids_of_tag(tag)
        sources = {
            number: torch.tensor(before + tokenizer.encode(sentence) + after, dtype=torch.int64)
            for number, sentence in enumerate(sentences)
            if sentence.strip()
        }
        waiting = sorted(sources, key=lambda number: -len(sources[number]))
        translations, done = [""] * len(sentences), 0
        while done < len(waiting):
            group = waiting[done : done + max(_SOURCE_TOKENS_AT_ONCE // max(len(sources[waiting[done]]), 1), 1)]
            rows = [sources[number] for number in group]
            lengths = torch.tensor(list(map(len, rows)), device=self.device)
            found = self.search(pad_sequence(rows, batch_first=True).to(self.device), lengths, beam_size)
            for number, ids in zip(group, found, strict=True):
                translations[number] = self.target_tokenizer.decode(ids)
            done += len(group)
        return translations

    def _source_frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that training had before and after each source."""
        tokenizer, (keeps_first, keeps_last) = self.source_tokenizer, self._data_format["framing"]
        before, after = tokenizer.source_frame
        return [tokenizer.special_ids["bos"]] * keeps_first + list(before), list(after) * keeps_last

    def _ids_of_tag(self, tag: str | None) -> list[int]:
        """A model that was trained with only one tag needn't be told it."""
        known = self._data_format.get("tags", [None])
        if (tag := known[0] if tag is None and len(known) == 1 else tag) not in known:
            ways = " or ".join("no tag" if each is None else repr(each) for each in known)
            raise DataError(f"This model was trained with {ways} before each source. Choose such a `tag`.")
        return [] if tag is None else [self.source_tokenizer.tag_ids[tag]]

    def _format_of(self, data: Any) -> dict[str, Any]:
        return {"framing": list(data.framing)} | ({"tags": data.tags} if any(data.tags) else {})

    def _meet(self, data: object, *, training: bool = False) -> None:
        super()._meet(data, training=training)
        if hasattr(data, "framing") and list(data.framing) != self._data_format["framing"]:
            raise DataError(
                "This model was trained on sources with other special tokens around them than this data has. "
                "Use the same DataModule and `start_symbol`, or `translate`, which frames text as training did."
            )

    def _new_metrics(self) -> list[Any]:
        return [*super()._new_metrics(), TranslationScores(self.hparams["bleu_tokenize"])]

    def _outcomes(self, batch: PairBatch) -> list[Any]:
        return [*super()._outcomes(batch), self.predict_step(batch, 0)]


class _Decoding:
    def __init__(self, model: Translator, memory: Memory) -> None:
        self._model, self._memory, self._past = model, memory, model._empty_past()

    def step(self, tokens: Tensor) -> Tensor:
        log_probs: Tensor = self._model.output(self._model.decode(tokens[:, None], self._memory, self._past)[:, 0])
        return log_probs

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._past = self._past.select(rows)
        if sentences is not None:
            self._memory = self._memory.select(sentences)
