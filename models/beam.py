"""One batched beam search for every translator."""

from typing import Protocol

import torch
from torch import Tensor


class Decoding(Protocol):
    """A decoder at work on some rows. A sentence's beams are consecutive rows."""

    def step(self, tokens: Tensor) -> Tensor:
        """Read one token for each row, and give the next token's log-probabilities `[rows, V]`."""

    def select(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Go on from these rows; if `sentences` is given, only those are left."""


def beam_search(
    decoding: Decoding, limits: Tensor, start: int, end: int, banned: list[int], width: int, length_penalty: float
) -> list[list[int]]:
    """Each sentence's best ids, without BOS and EOS, and no more than its limit. No sentence affects another.

    Finished candidates compete by log-probability / length ** `length_penalty`. A sentence is done when no unfinished
    candidate is ahead of its best finished one, and then leaves the batch.
    """
    count, device = len(limits), limits.device
    results: list[list[int]] = [[] for _ in range(count)]
    sentences, best = torch.arange(count, device=device), torch.full((count,), -torch.inf, device=device)
    scores, written = torch.zeros(count, 1, device=device), torch.full((count, 1), start, device=device)
    for length in range(1, int(limits.max()) + 1):
        log_probs = decoding.step(written[:, -1])
        log_probs[:, banned] = -torch.inf
        log_probs, tokens = log_probs.topk(min(width, log_probs.shape[1]))
        candidates = (scores.view(-1, 1) + log_probs).view(len(scores), -1)
        firsts = torch.arange(len(scores), device=device)[:, None] * scores.shape[1]
        scores, chosen = candidates.topk(min(width, candidates.shape[1]))
        rows, tokens = firsts + chosen // tokens.shape[1], tokens.view(len(scores), -1).gather(1, chosen)
        written = torch.cat([written[rows], tokens[..., None]], 2)

        ended = (tokens == end) | (limits == length)[:, None]
        finished, beam = (scores.where(ended, -torch.inf) / length**length_penalty).max(1)
        better = (finished > best).nonzero()[:, 0]
        for sentence, ids in zip(sentences[better].tolist(), written[better, beam[better], 1:].tolist(), strict=True):
            results[sentence] = ids[:-1] if ids[-1] == end else ids
        best, scores = best.maximum(finished), scores.masked_fill(ended, -torch.inf)

        going = (scores.amax(1) / length**length_penalty > best).nonzero()[:, 0]
        if not len(going):
            break
        decoding.select(rows[going].flatten(), going if len(going) < len(scores) else None)
        sentences, limits, best, scores = sentences[going], limits[going], best[going], scores[going]
        written = written[going].flatten(0, 1)
    return results
