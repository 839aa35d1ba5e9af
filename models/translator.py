"""What the translators share: label smoothing, beam search, BLEU and chrF."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqfeed.datamodules import UNSCORED, DataError, PairBatch, Tokenizer
from seqfeed.datamodules.toolkit import check_count

from .attention import Memory
from .base import TextModel
from .lines import LineScore, check_length, groups_of, padded
from .metrics import TranslationScores
from .sampling import Sampling
from .search import Found, Search

MAX_SENTENCE_TOKENS = 2048
_SPARE_TOKENS = 10
_TOKENS_AT_ONCE = 4096


class Hypothesis(NamedTuple):
    text: str
    score: float
    """Its log-probability / its length in tokens ** `length_penalty`."""


class Translator(TextModel):
    size_options = ("source_vocab_size", "target_vocab_size")
    scores_logged = ("bleu", "chrf", *TextModel.scores_logged)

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
        tags = torch.tensor(list(self.source_tokenizer.tag_ids.values()), dtype=torch.int64, device=source.device)
        before, after = self._source_frame()
        empty = lengths <= len(before + after) + torch.isin(source[:, min(len(before), source.shape[1] - 1)], tags)
        with self._inferring():
            search = self._search_for(lengths)
            search.limits.masked_fill_(empty, 1)
            found = search.by_beam(_Decoding(self, source, lengths), beam_size or self.hparams["beam_size"])
        return [[] if blank or not own else own[0].ids for own, blank in zip(found, empty.tolist(), strict=True)]

    def translate(self, sentences: str | Sequence[str], beam_size: int | None = None, **options: Any) -> Any:
        """The translation of one sentence, or a list in the order given. It takes the options of `hypotheses`."""
        found = self.hypotheses([sentences] if isinstance(sentences, str) else sentences, 1, beam_size, **options)
        return found[0][0].text if isinstance(sentences, str) else [best.text for (best,) in found]

    def hypotheses(
        self,
        sentences: Sequence[str],
        count: int,
        beam_size: int | None = None,
        *,
        length_penalty: float | None = None,
        sampling: Sampling | None = None,
        tag: str | None = None,
    ) -> list[list[Hypothesis]]:
        """For each sentence `count` translations: the best of a beam in their order, or else so many samples.

        `tag` is that of a training corpus. A blank sentence gets empty ones, as does any with too few.
        """
        check_count(nbest=count, beam_size=beam_size)
        if beam_size and (sampling or beam_size < count):
            cause = "sampling has no beam" if sampling else f"{count} translations need as many"
            raise DataError(f"`beam_size` is {beam_size}, but {cause}. Leave it out.")
        sources, width = self._sources(sentences, tag), beam_size or max(self.hparams["beam_size"], count)
        numbers = [number for number, text in enumerate(sentences) if text.strip()] * (count if sampling else 1)
        found: list[list[Found]] = [[] for _ in sentences]
        with self._inferring():
            for group in groups_of([len(sources[number]) for number in numbers], _TOKENS_AT_ONCE * 5 // max(width, 5)):
                source, lengths = self._padded_sources([sources[numbers[row]] for row in group])
                search, decoding = self._search_for(lengths, length_penalty), _Decoding(self, source, lengths)
                results = search.by_sampling(decoding, sampling) if sampling else search.by_beam(decoding, width, count)
                for row, own in zip(group, results, strict=True):
                    found[numbers[row]] += own
        decode, nothing = self.target_tokenizer.decode, [Hypothesis("", -math.inf)] * count
        return [[Hypothesis(decode(ids), score) for ids, score in own] + nothing[len(own) :] for own in found]

    def score(self, pairs: Sequence[tuple[str, str]], *, tag: str | None = None) -> list[LineScore]:
        """How likely each target is after its source, through its EOS."""
        sources, (before, after) = (
            self._sources([source for source, _ in pairs], tag),
            self.target_tokenizer.target_frame,
        )
        targets = [[*before, *self.target_tokenizer.encode(target), *after] for _, target in pairs]
        for number, ids in enumerate(targets):
            check_length(number, len(ids), MAX_SENTENCE_TOKENS)
        scores = [LineScore(0.0, 0)] * len(pairs)
        with self._inferring():
            for group in groups_of(
                [max(len(a), len(b)) for a, b in zip(sources, targets, strict=True)], _TOKENS_AT_ONCE
            ):
                inputs, wanted = (
                    padded([targets[n][:-1] for n in group], 0),
                    padded([targets[n][1:] for n in group], UNSCORED),
                )
                batch = PairBatch(
                    *self._padded_sources([sources[n] for n in group]), inputs, wanted, torch.tensor(group), 0
                )
                for number, loss in zip(group, self.losses(batch.to(self.device)).sum(1).tolist(), strict=True):
                    scores[number] = LineScore(-loss, len(targets[number]) - 1)
        return scores

    def signatures(self) -> dict[str, str]:
        """sacreBLEU's, for the scores that it logs."""
        return self._translation_scores().signatures()

    def _sources(self, sentences: Sequence[str], tag: str | None) -> list[list[int]]:
        before, after = self._source_frame()
        before += self._ids_of_tag(tag)
        sources = [before + self.source_tokenizer.encode(sentence) + after for sentence in sentences]
        for number, ids in enumerate(sources):
            check_length(number, len(ids), MAX_SENTENCE_TOKENS)
        return sources

    def _padded_sources(self, sources: list[list[int]]) -> tuple[Tensor, Tensor]:
        return padded(sources, 0).to(self.device), torch.tensor(list(map(len, sources)), device=self.device)

    def _search_for(self, lengths: Tensor, length_penalty: float | None = None) -> Search:
        tokenizer, options = self.target_tokenizer, self.hparams
        start, end = tokenizer.target_frame.before[0], tokenizer.special_ids["eos"]
        banned = [token for token in {tokenizer.pad_id, start} - {end} if token is not None]
        limits = (lengths * options["max_length_ratio"] + _SPARE_TOKENS).long()
        return Search(
            limits, start, end, banned, options["length_penalty"] if length_penalty is None else length_penalty
        )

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
        return [*super()._new_metrics(), self._translation_scores()]

    def _translation_scores(self) -> TranslationScores:
        return TranslationScores(self.hparams["bleu_tokenize"], lowercase=self.target_tokenizer.lowercase)

    def _outcomes(self, batch: PairBatch) -> list[Any]:
        return [*super()._outcomes(batch), self.predict_step(batch, 0)]


class _Decoding:
    def __init__(self, model: Translator, source: Tensor, lengths: Tensor) -> None:
        self._model, self._memory, self._past = model, model.encode(source, lengths.clamp(min=1)), model._empty_past()

    def step(self, tokens: Tensor) -> Tensor:
        log_probs: Tensor = self._model.output(self._model.decode(tokens[:, None], self._memory, self._past)[:, 0])
        return log_probs

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._past = self._past.select(rows)
        if sentences is not None:
            self._memory = self._memory.select(sentences)
