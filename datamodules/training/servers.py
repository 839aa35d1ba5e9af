"""Makes the server of each split, and keeps it for as long as the data and the options stay the same."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Protocol

from ..basics.errors import DataError
from ..basics.shuffling import key_of
from ..basics.threads import using_threads
from ..corpus.naming import UNNAMED
from ..corpus.part import Part
from ..corpus.splits import Splits
from ..plans import blocks
from ..plans.base import Batching
from ..plans.mixing import Mixing, Pattern
from ..plans.weighting import Weighting
from ..serving.base import MakeServer, Request, Server
from ..serving.blocks import server_for
from ..serving.mixing import ByBatches, RowMixer
from ..serving.regrouping import RegroupedServer, Regrouping
from ..serving.scored import with_labels
from .run import Mixture, Run, Strand

_MOST_HALVINGS = 6


class Owner(Protocol):
    """The DataModule. Its options are read at each use, as the Tuner changes them."""

    plan_name: ClassVar[str]
    is_shuffled: ClassVar[bool]
    batch_size: int | None
    eval_batch_size: int
    shuffle: bool
    seed: int | None
    drop_last: bool
    allow_changes: bool
    weighting: Weighting

    def make_server(self, part: Part, request: Request) -> Server: ...

    def plan_options(self) -> dict[str, Any]: ...

    def row_mixer(self) -> RowMixer | None: ...


class Servers:
    def __init__(self, owner: Owner, splits: Splits) -> None:
        self._owner, self._splits = owner, splits
        self._kept: dict[object, tuple[object, object, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    @property
    def has_fixed_shape(self) -> bool:
        """Whether all batches have one shape, so that their rows can be mixed and regrouped freely."""
        return self._owner.row_mixer() is not None

    def for_evaluation(self, split: str, name: str, devices: int) -> Server:
        request = Request(Batching(self._owner.eval_batch_size), devices, predicting=split == "predict")
        return self._of_corpus(split, name, request, blocks.BLOCK_RECORDS)

    def for_training(self, run: Run) -> Server:
        planned, course = self.planned(run), run.course
        if not (course.planned_rows and run.rows):
            return planned
        regrouping = Regrouping(course.planned_rows, run.rows, self.has_fixed_shape, course.used_rows)
        return RegroupedServer(planned, regrouping)

    def planned(self, run: Run) -> Server:
        """In steps of the run's `planned_rows`."""
        if not (mixture := run.course.mixture):
            request = Request(Batching(run.planned_rows, run.seed, run.drop_last), run.devices or 1, training=True)
            return self._of_corpus("train", UNNAMED, request, run.block_size)

        def mixed() -> Server:
            strands, mixer = {name: mixture.strands[name] for name in parts}, self._owner.row_mixer()
            servers = [self._of_strand(name, strand, run) for name, strand in strands.items()]
            mixing = mixing_of(replace(mixture, strands=strands))
            return mixer.mixed(list(parts.values()), servers, mixing) if mixer else ByBatches(servers, mixing)

        parts = self._splits.parts("train")
        server: Server = self._keep("mixed", parts, (mixture, _batches_of(run)), mixed)
        return server

    def mixture_for(self, run: Run, staying: dict[str, Strand] | None = None) -> Mixture:
        """From its first step. The corpora that are `staying` keep their shuffles."""
        parts, weighting = self._splits.parts("train"), self._owner.weighting

        def mixture() -> Mixture:
            # Each corpus holds one block in memory.
            block_size = max(blocks.BLOCK_RECORDS >> min((len(parts) - 1).bit_length(), _MOST_HALVINGS), 1)
            strands = {name: Strand("", name, block_size) for name in parts} | (staying or {})
            servers = {name: self._of_strand(name, strand, run) for name, strand in strands.items()}
            for name, server in servers.items():
                if not server.plan.steps and weighting.options.get("weights", {}).get(name) != 0:
                    raise nothing_to_train_on(parts[name], server)
            turns = {name: server.plan.steps for name, server in servers.items()}
            shares = weighting.slot_shares({name: server.plan.tokens() for name, server in servers.items()}, turns)
            strands = {
                name: replace(strand, data=parts[name].fingerprint, turns_per_pass=turns[name], share=shares[name])
                for name, strand in strands.items()
            }
            each_step = (run.rows or 1) if self.has_fixed_shape else 1
            return Mixture(strands, each_step, weighting.steps_per_epoch or -(-sum(turns.values()) // each_step))

        kept: Mixture = self._keep("mixture", parts, (_batches_of(run), staying), mixture)
        return kept

    def can_regroup(self, saved: Run, rows: int) -> bool:
        """Whether its planned rows can be served in steps of that many."""
        if saved.options.get("devices"):  # its batches are made for each device
            return False
        fits = self.has_fixed_shape or (saved.planned_rows or 1) % rows == 0
        return fits and self.planned(saved).plan.has_independent_steps

    def _of_strand(self, name: str, strand: Strand, run: Run) -> Server:
        seed = run.seed if run.seed is None or strand.salt is None else key_of(run.seed, strand.salt)
        by_rows = self.has_fixed_shape
        batching = Batching(1 if by_rows else run.planned_rows, seed, run.drop_last, strand.stratified_from)
        request = Request(batching, 1 if by_rows else run.devices or 1, training=True)
        return self._of_corpus("train", name, request, strand.block_size, labelled=not by_rows)

    def _of_corpus(
        self, split: str, name: str, request: Request, block_size: int | None, *, labelled: bool = True
    ) -> Server:
        owner, part = self._owner, self._splits.parts(split)[name]
        make: MakeServer = partial(with_labels, owner.make_server) if labelled else owner.make_server
        options = [type(owner).__qualname__, owner.plan_options()]
        made = partial(server_for, part, request, make, block_size, options)
        server: Server = self._keep((split, name), part, (request, options, block_size), made)
        return server

    def _keep(self, place: object, data: object, options: object, make: Callable[[], Any]) -> Any:
        if (kept := self._kept.get(place)) is None or kept[0] is not data or kept[1] != options:
            with using_threads(self._splits.workers.count):
                kept = self._kept[place] = data, options, make()
        return kept[2]


def _batches_of(run: Run) -> object:
    return run.planned_rows, run.devices, run.seed, run.drop_last, run.options


def mixing_of(mixture: Mixture) -> Mixing:
    pattern = Pattern({name: strand.share for name, strand in mixture.strands.items()})
    taken = [strand.taken for strand in mixture.strands.values()]
    return Mixing(pattern, taken, mixture.first_step, mixture.turns_per_step, mixture.steps_per_epoch)


def nothing_to_train_on(part: Part, server: Server) -> DataError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in server.left_out().items())
    return DataError(
        f"{part.name} leaves nothing to train on (left out: {reasons or 'nothing'}). "
        "Add data, lower `batch_size`, or loosen the options named."
    )
