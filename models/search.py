"""The searches of every translator: by a beam, or by sampling. Both work on many sentences at once."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from .sampling import Sampling


class Decoding(Protocol):
    """A decoder at work on some rows. A sentence's beams are consecutive rows."""

    def step(self, tokens: Tensor) -> Tensor:
        """Read one token for each row, and give the next token's log-probabilities `[rows, V]`."""

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Go on from these rows; if `sentences` is given, only those are left."""


class Found(NamedTuple):
    ids: list[int]
    """Without BOS and EOS."""
    score: float
    """Its log-probability / its length with EOS ** the length penalty."""


class Search(NamedTuple):
    limits: Tensor
    """The most tokens that each sentence may have."""
    start: int
    end: int
    banned: list[int]
    length_penalty: float

    def by_beam(self, decoding: Decoding, width: int, count: int = 1) -> list[list[Found]]:
        """Each sentence's `count` best, or fewer if there aren't so many. No sentence affects another.

        One is settled when no unfinished candidate is ahead of it, so the first is the same for any `count`.
        """
        limits, device = self.limits, self.limits.device
        results: list[list[Found]] = [[] for _ in limits]
        sentences, best = (
            torch.arange(len(limits), device=device),
            limits.new_full((len(limits), count), -torch.inf, dtype=torch.float32),
        )
        ceilings, scores = torch.full_like(best[:, :1], torch.inf), torch.zeros_like(best[:, :1])
        written = torch.full((len(limits), 1), self.start, device=device)
        for length in range(1, int(limits.max()) + 1):
            log_probs = self._next(decoding, written)
            log_probs, tokens = log_probs.topk(min(width, log_probs.shape[1]))
            candidates = (scores.view(-1, 1) + log_probs).view(len(scores), -1)
            firsts = torch.arange(len(scores), device=device)[:, None] * scores.shape[1]
            scores, chosen = candidates.topk(min(width, candidates.shape[1]))
            rows, tokens = firsts + chosen // tokens.shape[1], tokens.view(len(scores), -1).gather(1, chosen)
            written = torch.cat([written[rows], tokens[..., None]], 2)

            ended, ranked = (tokens == self.end) | (limits == length)[:, None], scores / length**self.length_penalty
            is_kept = ended & (ranked > best[:, -1:]) & (ranked <= ceilings)
            self._note(results, sentences[is_kept.nonzero()[:, 0]], written[is_kept], ranked[is_kept])
            best = torch.cat([best, ranked.where(is_kept, -torch.inf)], 1).topk(count).values
            scores, ahead = scores.masked_fill(ended, -torch.inf), ranked.masked_fill(ended, -torch.inf).amax(1, True)
            ceilings = torch.where(ahead > best[:, :1], ceilings, best[:, :1])

            going = (ahead > best[:, -1:]).nonzero()[:, 0]
            if not len(going):
                break
            decoding.select(rows[going].flatten(), going if len(going) < len(scores) else None)
            sentences, limits, best, scores = sentences[going], limits[going], best[going], scores[going]
            written, ceilings = written[going].flatten(0, 1), ceilings[going]
        return [sorted(found, key=lambda each: -each.score)[:count] for found in results]

    def by_sampling(self, decoding: Decoding, sampling: Sampling) -> list[list[Found]]:
        """One for each sentence."""
        limits, results = self.limits, [list[Found]() for _ in self.limits]
        sentences, scores = torch.arange(len(limits), device=limits.device), torch.zeros_like(limits).float()
        written = torch.full_like(limits, self.start)[:, None]
        for length in range(1, int(limits.max()) + 1):
            tokens = sampling.draw(log_probs := self._next(decoding, written))[:, None]
            written, scores = torch.cat([written, tokens], 1), scores + log_probs.gather(1, tokens)[:, 0]
            ended = (tokens[:, 0] == self.end) | (limits == length)
            self._note(results, sentences[ended], written[ended], scores[ended] / length**self.length_penalty)
            if not len(going := (~ended).nonzero()[:, 0]):
                break
            if len(going) < len(ended):
                decoding.select(going, going)
                sentences, limits, scores, written = sentences[going], limits[going], scores[going], written[going]
        return results

    def _next(self, decoding: Decoding, written: Tensor) -> Tensor:
        log_probs = decoding.step(written[:, -1])
        log_probs[:, self.banned] = -torch.inf
        return log_probs

    def _note(self, results: list[list[Found]], sentences: Tensor, written: Tensor, scores: Tensor) -> None:
        for sentence, ids, score in zip(sentences.tolist(), written[:, 1:].tolist(), scores.tolist(), strict=True):
            results[sentence].append(Found(ids[:-1] if ids[-1] == self.end else ids, score))
