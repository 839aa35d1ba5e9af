"""Scores that are summed over batches and devices, and divided once."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.text import SacreBLEUScore

from seqfeed.datamodules import LMBatch, PairBatch, Tokenizer

# Losses are added as integers, so their order can't matter and no device needs float64.
_UNITS_PER_NAT = 1 << 24
_CHRF_ORDERS, _CHRF_BETA = 6, 2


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


class TranslationScores(MetricCollection):
    """Corpus BLEU and chrF (`n_word_order=0`) from 0 to 100, as sacrebleu gives them."""

    def __init__(self, bleu_tokenize: Any = "13a") -> None:
        super().__init__({"bleu": SacreBLEUScore(tokenize=bleu_tokenize), "chrf": _ChrF()}, compute_groups=False)

    def update(self, translations: list[str], batch: PairBatch) -> None:  # type: ignore[override]
        """Add one translation for each row. Filler rows are passed over."""
        rows = zip(translations, batch.references or (), batch.host.index.tolist(), strict=True)
        real = [(translation, [reference]) for translation, reference, record in rows if record >= 0]
        super().update([translation for translation, _ in real], [references for _, references in real])

    def compute(self) -> dict[str, Tensor]:
        return {name: 100 * score for name, score in super().compute().items()}


class _ChrF(Metric):
    """torchmetrics' own makes a tensor for every n-gram, which takes longer than translating."""

    full_state_update = False
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(_CHRF_ORDERS, 3, dtype=torch.int64), "sum")

    def update(self, translations: list[str], references: list[list[str]]) -> None:
        counts = []
        for translation, (reference,) in zip(translations, references, strict=True):
            texts = "".join(translation.split()), "".join(reference.split())
            for n in range(1, _CHRF_ORDERS + 1):
                made, wanted = (Counter([text[at : at + n] for at in range(len(text) - n + 1)]) for text in texts)
                counts.append([(made & wanted).total(), made.total() if wanted else 0, wanted.total()])
        self.counts += torch.tensor(counts, dtype=torch.int64).view(-1, _CHRF_ORDERS, 3).sum(0).to(self.device)

    def compute(self) -> Tensor:
        matched, made, wanted = self.counts[(self.counts[:, 1:] > 0).all(1)].T
        precision, recall = (matched / made).mean(), (matched / wanted).mean()
        return torch.nan_to_num((1 + _CHRF_BETA**2) * precision * recall / (_CHRF_BETA**2 * precision + recall))
