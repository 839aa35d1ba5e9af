"""Scores that are summed over batches and devices, and divided once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from seqfeed.datamodules import LMBatch, PairBatch, Tokenizer
from seqfeed.datamodules.toolkit import check_choice

# Losses are added as integers, so their order can't matter and no device needs float64.
_UNITS_PER_NAT = 1 << 24


class TokenScores(Metric):
    """Loss and perplexity; given a tokenizer, also bits per character (`bpc`) or per byte (`bpb`) where they apply."""

    full_state_update = False
    sums: Tensor
    not_finite: Tensor

    def __init__(self, tokenizer: Tokenizer | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.tokenizer = tokenizer
        self.add_state("sums", torch.zeros(3, dtype=torch.int64), "sum")
        self.add_state("not_finite", torch.zeros(()), "sum")

    def update(self, losses: Tensor, batch: LMBatch | PairBatch) -> None:
        """Add each step's cross-entropy in nats, `[B, T]`. Unscored steps are passed over."""
        losses = losses.detach().float().view_as(batch.mask).where(batch.mask, 0)
        finite, targets = losses.isfinite(), batch.host.targets[batch.host.mask]
        self.not_finite += losses.where(~finite, 0).sum()
        self.sums[0] += (losses.where(finite, 0) * _UNITS_PER_NAT).round().long().sum()
        self.sums[1] += len(targets)
        if self.tokenizer and self.tokenizer.byte_lengths is not None:
            self.sums[2] += int(self.tokenizer.byte_lengths[targets.numpy()].sum())

    def compute(self) -> dict[str, Tensor]:
        units, tokens, size = self.sums.tolist()
        nats = self.not_finite + units / _UNITS_PER_NAT
        scores = {"loss": nats / tokens, "perplexity": (nats / tokens).exp()}
        if size:
            scores["bpb"] = nats / size / math.log(2)
        elif self.tokenizer and self.tokenizer.is_characters:
            scores["bpc"] = nats / tokens / math.log(2)
        return scores


class TranslationScores(Metric):
    """Corpus BLEU and chrF from 0 to 100. They are sacreBLEU's own, from its counts summed over all sentences."""

    full_state_update = False
    counts: Tensor

    def __init__(self, bleu_tokenize: str = "13a", *, lowercase: bool = False, **options: Any) -> None:
        from sacrebleu import BLEU, CHRF

        check_choice("bleu_tokenize", bleu_tokenize, BLEU.TOKENIZERS)
        super().__init__(**options)
        self._measures = {"bleu": BLEU(lowercase, True, bleu_tokenize), "chrf": CHRF(lowercase=lowercase)}
        self._sizes = [len(counts) for counts in self._counted(["a"], ["a"])]
        self.add_state("counts", torch.zeros(sum(self._sizes), dtype=torch.int64), "sum")

    def update(self, translations: list[str], batch: PairBatch) -> None:
        """Add one translation for each row. Filler rows are passed over."""
        rows = zip(translations, batch.references or (), batch.host.index.tolist(), strict=True)
        if real := [(translation, reference) for translation, reference, record in rows if record >= 0]:
            self.counts += torch.cat(self._counted(*zip(*real, strict=True))).to(self.device)

    def compute(self) -> dict[str, Tensor]:
        counted = zip(self._measures.items(), self.counts.split(self._sizes), strict=True)
        scores = {name: measure._compute_score_from_stats(counts.tolist()).score for (name, measure), counts in counted}
        return {name: torch.tensor(score, dtype=torch.float32, device=self.device) for name, score in scores.items()}

    def signatures(self) -> dict[str, str]:
        return {name: str(measure.get_signature()) for name, measure in self._measures.items()}

    def _counted(self, translations: Sequence[str], references: Sequence[str]) -> list[Tensor]:
        each = (measure._extract_corpus_statistics(translations, [references]) for measure in self._measures.values())
        return [torch.tensor(counts).sum(0) for counts in each]
