"""Runs a read from start to end: under the handle's guard, on a current view, and again if eviction got in the way."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from diskreplay.batch import Batch
from diskreplay.sampling import choosing
from diskreplay.sampling.assembly import Assembler
from diskreplay.sampling.bitmap import Bitmap
from diskreplay.sampling.choosing import Choice, Request
from diskreplay.sampling.draws.candidates import Candidates
from diskreplay.sampling.draws.protocol import Ids, Rule
from diskreplay.sampling.draws.whole_episodes import WholeEpisodes
from diskreplay.sampling.keys import deliver
from diskreplay.sampling.offsets import OffsetAssembler
from diskreplay.sampling.options import Options
from diskreplay.sampling.random_numbers import Random
from diskreplay.session.drawable_ids import EpisodeStarts, ShownIds
from diskreplay.session.session import Session
from diskreplay.storage.read.view import View
from diskreplay.storage.system.cleanup import held
from diskreplay.storage.system.files import MissingFileError
from diskreplay.storage.system.mapping import disk_reads

Result = TypeVar("Result")

# Asking the disk for a batch at once costs a system call a row, which pays once this share of the rows miss the cache.
_COLD_SHARE = 16
_WARM_READS = 3
_TOO_QUICK_FOR_A_DISK = 25e-6  # seconds
_MOST_ASSEMBLERS = 64


class ReadRunner:
    """Call its other methods through `run`."""

    def __init__(self, session: Session, check: bool) -> None:
        self._session, self._check = session, check
        self._assemblers: dict[Any, Assembler | OffsetAssembler] = {}
        self._shown_ids, self._episode_starts = ShownIds(session), EpisodeStarts(session)
        self._disk_reads, self._warm_reads = disk_reads(), 0

    def run(self, action: Callable[..., Result], *given: Any) -> Result:
        try:
            return self._session.reading_guard.run(action, *given)
        except MissingFileError:
            result: Result = self._session.reading_guard.run(self._run_pinned, action, given)
            return result

    def _run_pinned(self, action: Callable[..., Result], given: tuple[Any, ...]) -> Result:
        with self._session.store.pin_everything():
            return action(*given)

    def get(self, ids: Ids, request: Request | None, options: Options, random: Random) -> Batch:
        """With a request, the sequences at these ids."""
        view = self._session.timeline.view()
        if request is None:
            return self._read(view, tuple.__new__(Choice, (ids, None, None, None, None)), options, random)
        shown = self._shown(view) if request.window and request.window.cross else None
        return self._read(view, choosing.sequences_at(Candidates(view, None), ids, request, shown), options, random)

    def draw(self, rule: Rule, count: int, request: Request, options: Options, random: Random) -> Batch:
        session = self._session
        if rule.needs_masses:
            assert session.priorities is not None
            view, choice = session.priorities.lock.run(self._choose_by_mass, rule, count, request, random)
        else:
            view = session.timeline.view()
            choice = choosing.draw(Candidates(view, None), rule, count, request, self._shown(view), random)
        batch = self._read(view, choice, options, random)
        if rule.is_paced and session.writing is not None:
            session.writing.membership.control.count_samples(count)
        return batch

    def _choose_by_mass(self, rule: Rule, count: int, request: Request, random: Random) -> tuple[View, Choice]:
        assert self._session.priorities is not None
        view, tree = self._session.priorities.current()
        return view, choosing.draw(Candidates(view, tree), rule, count, request, self._shown(view), random)

    def draw_episodes(self, count: int, replace: bool, request: Request, options: Options, random: Random) -> Batch:
        view = self._session.timeline.view()
        rule = WholeEpisodes(self._episode_starts.current(view), replace)
        choice = choosing.draw(Candidates(view, None), rule, count, request, self._shown(view), random)
        batch = self._read(view, choosing.to_episode_ends(view, choice), options, random)
        if self._session.writing is not None:
            self._session.writing.membership.control.count_samples(count)
        return batch

    def look_at(self, request: Request, with_masses: bool, look: Callable[..., Result], *given: Any) -> Result:
        """Call `look` with the candidates that a draw would have now."""
        priorities = self._session.priorities
        if priorities is None or not with_masses:
            return look(self._restricted(Candidates(self._session.timeline.view(), None), request), *given)
        with held(priorities.lock):
            return look(self._restricted(Candidates(*priorities.current()), request), *given)

    def update_priorities(self, ids: Ids, masses: NDArray[np.float64]) -> int:
        priorities = self._session.priorities
        assert priorities is not None
        return priorities.lock.run(lambda: priorities.current()[1].update(ids, masses))

    def _shown(self, view: View) -> Bitmap | None:
        return self._shown_ids.current(view) if view.has_discards else None

    def _restricted(self, candidates: Candidates, request: Request) -> Candidates:
        if request is not choosing.ANY_STEP or candidates.view.has_discards:
            choosing.restrict(candidates, request, self._shown(candidates.view))
        return candidates

    def _read(self, view: View, choice: Choice, options: Options, random: Random) -> Batch:
        ids, to_read, probabilities, weights, step_weights = choice
        keys = options.fields if options.offsets is None else (options.fields, options.offsets)
        assembler: Any = self._assemblers.get(keys)
        if assembler is None or assembler.layout is not view.layout:
            if len(self._assemblers) > _MOST_ASSEMBLERS:
                self._assemblers.clear()
            assembler = self._assemblers[keys] = self._new_assembler(view, options)
        started, reads_before = perf_counter(), disk_reads() if view.cold else None
        batch: Batch = assembler.assemble(view, ids, to_read, options, random)
        if perf_counter() - started > _TOO_QUICK_FOR_A_DISK or view.cold:
            self._watch_disk(view, ids.size, reads_before)
        batch.probabilities = probabilities
        if weights is not None:
            batch.weights, batch.step_weights = weights, step_weights
        return batch if options.out is None else deliver(batch, options.out)

    def _watch_disk(self, view: View, rows: int, reads_before: int | None) -> None:
        """The count is taken before a batch only while the view is cold, since that takes a system call."""
        before, self._disk_reads = self._disk_reads, disk_reads()
        self._warm_reads = 0 if (self._disk_reads - before) * _COLD_SHARE > rows else self._warm_reads + 1
        view.cold = self._warm_reads < _WARM_READS
        view.waits_for_disk = reads_before is not None and (self._disk_reads - reads_before) * _COLD_SHARE > rows

    def _new_assembler(self, view: View, options: Options) -> Assembler | OffsetAssembler:
        inferred = self._session.store.settings.inferred
        if options.offsets is None:
            return Assembler(view.layout, options.fields, inferred, self._check)
        return OffsetAssembler(view.layout, options, inferred, self._check)
