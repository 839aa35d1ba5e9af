"""Holds signals back until a run stands between two batches, on every rank alike.

Lightning acts inside the handler. There the weights may be half updated, and other ranks at another step.
"""

import signal
import threading
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Trainer

from .lightning_loop import requeue_signal


class DeferredSignals:
    """Made once Lightning's handlers are in place. Lightning puts the earlier ones back when the run ends."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._numbers: list[int] = [signal.SIGINT]
        if number := requeue_signal(trainer):
            self._numbers.append(number)
        if trainer.world_size > 1:  # on one device, its handler only sets a flag
            self._numbers.append(signal.SIGTERM)
        self._handlers: dict[int, Any] = {}
        self._pending: set[int] = set()
        self.are_stopping_together = False
        """Whether every rank is about to raise the same exception, at the same point."""
        if threading.current_thread() is threading.main_thread():
            for number in self._numbers:
                if callable(signal.getsignal(number)):
                    self._handlers[number] = signal.signal(number, self._note)

    def deliver(self) -> None:
        """Handle what any rank has received. Every rank must call this."""
        received = [number in self._pending for number in self._numbers]
        if self._trainer.world_size > 1:
            flags = torch.tensor(received, dtype=torch.int32, device=self._trainer.strategy.root_device)
            received = self._trainer.strategy.reduce(flags, reduce_op="sum").tolist()
        for number, count in zip(self._numbers, received, strict=True):
            # Rank 0 passes SIGTERM on to the others, which then get it a second time.
            if count and number in self._handlers and not self.are_stopping_together:
                self._pending.discard(number)
                self.are_stopping_together = number in (signal.SIGINT, signal.SIGTERM)
                self._handlers[number](number, None)

    def release(self) -> None:
        """Handle what is pending, and hold back no more."""
        self.deliver()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self._pending:  # a second Ctrl-C doesn't wait
            self._handlers[number](number, frame)
        self._pending.add(number)
