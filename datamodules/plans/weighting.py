"""The options of a mixture, and the shares that they come to."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..basics.errors import DataError, check_count


@dataclass(frozen=True)
class Weighting:
    weights: Mapping[str, float] | None
    temperature: float | None
    steps_per_epoch: int | None

    def check(self, names: Collection[str]) -> None:
        """`names` are those of the training corpora, if they have any."""
        check_count(steps_per_epoch=self.steps_per_epoch)
        if not names and (given := [name for name, value in vars(self).items() if value is not None]):
            raise DataError(
                f'`{given[0]}` is for a mixture, such as train={{"web": "web/", "code": "code/"}}. Leave it out.'
            )
        if self.temperature is not None and not (_is_number(self.temperature) and self.temperature > 0):
            raise DataError(f"`temperature` must be a number above 0, but is {self.temperature!r}.")
        if (weights := self.weights) is None:
            return
        if self.temperature is not None:
            raise DataError("`weights` and `temperature` both set the shares of the corpora. Pass one of them.")
        if not isinstance(weights, Mapping):
            raise DataError(f"`weights` must map the name of each corpus to a number, but is {weights!r}.")
        if odd := sorted(set(map(str, weights)) ^ set(names)):
            fault = "has no weight for" if odd[0] in names else "names a corpus that `train` doesn't have:"
            raise DataError(f"`weights` {fault} {odd[0]!r}. Give one for each corpus, which may be 0.")
        if not (all(_is_number(each) and each >= 0 for each in weights.values()) and any(weights.values())):
            raise DataError(f"`weights` must be numbers of 0 or more, and not all 0, but are {dict(weights)!r}.")

    @property
    def options(self) -> dict[str, Any]:
        """As checkpoints keep them. Weights of 7 and 3 are those of 0.7 and 0.3."""
        weights = self.weights and {name: float(f"{share:.12g}") for name, share in _shares(self.weights).items()}
        return {name: value for name, value in (vars(self) | {"weights": weights}).items() if value}

    def token_shares(self, tokens: dict[str, int]) -> dict[str, float]:
        """For corpora of these sizes."""
        largest, power = max(*tokens.values(), 1), 1 / (self.temperature or 1)
        return _shares(self.weights or {name: (size / largest) ** power for name, size in tokens.items()})

    def slot_shares(self, tokens: dict[str, int], slots: dict[str, int]) -> dict[str, float]:
        """A corpus whose rows or batches hold fewer tokens needs more of them."""
        shares = self.token_shares(tokens)
        return _shares({name: shares[name] * slots[name] / (tokens[name] or 1) for name in tokens})


def _shares(weights: Mapping[str, float]) -> dict[str, float]:
    total = math.fsum(weights.values())
    return {str(name): weight / total for name, weight in weights.items()}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
