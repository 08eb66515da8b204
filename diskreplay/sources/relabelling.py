"""Writes new goals and their rewards into a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diskreplay.batch import Batch, concatenate
from diskreplay.errors import ArgumentError, FieldError, NotFoundError
from diskreplay.fields import Fields, Leaf, leaves
from diskreplay.sources import checks
from diskreplay.sources.checks import is_within
from diskreplay.sources.common_keys import FLAGS, gamma_of, keys_of
from diskreplay.sources.weaving import put_rows

Ids = NDArray[np.int64]

_DEFAULT_GAMMA = 0.99


class GoalKeys:
    """Where a source's batches hold goals and rewards."""

    def __init__(
        self, fields: Fields, achieved: str, desired: str, reward: str | None, inputs: tuple[str, ...] | None
    ) -> None:
        found = leaves(fields)
        reached, wanted = _members(found, "achieved", achieved), _members(found, "desired", desired)
        if any(leaf.next_path is None for leaf in reached.values()):
            raise FieldError(f"achieved={achieved!r} must have role='observation': goals come from its next value")
        shapes = [{rest: leaf.field.shape for rest, leaf in side.items()} for side in (reached, wanted)]
        if shapes[0] != shapes[1] or achieved == desired:
            shown = [side.get("", side) for side in shapes]
            raise FieldError(
                f"achieved={achieved!r} and desired={desired!r} must be two fields of one shape, not {shown[0]} and "
                f"{shown[1]}"
            )
        pairs = [(leaf.field, wanted[rest].field) for rest, leaf in reached.items()]
        for origin, target in pairs:
            if not _holds(target.dtype, origin.dtype):
                raise FieldError(
                    f"desired={desired!r} is {target}, which cannot hold every goal of achieved={achieved!r}, {origin}"
                )
        self.is_partly_jpeg = any((origin.codec == "jpeg") != (target.codec == "jpeg") for origin, target in pairs)
        self.next_achieved = f"next_{achieved}"
        # Each key that gets a goal, and the key that it comes from.
        self.targets = {
            "/".join(path): f"{self.next_achieved}{rest}"
            for rest, leaf in wanted.items()
            for path in (leaf.path, leaf.next_path)
            if path
        }

        rewards = {leaf.name: leaf.field for leaf in found if leaf.field.role == "reward"}
        self.reward = reward if reward is not None else next(iter(rewards)) if len(rewards) == 1 else "reward"
        if self.reward not in rewards:
            raise FieldError(
                f"reward= must name a field with role='reward', which {self.reward!r} is not; there are {list(rewards)}"
            )
        self.reward_field = rewards[self.reward]

        keys = [*keys_of(found), *FLAGS]
        if unknown := [name for name in inputs or () if not any(is_within(key, name) for key in keys)]:
            raise FieldError(f"reward_inputs names {unknown}, but the keys are {keys}")
        self.inputs = None if inputs is None else (self.next_achieved, *inputs)


def _members(found: list[Leaf], option: str, name: str) -> dict[str, Leaf]:
    """The fields under a name, by the rest of their names."""
    members = {leaf.name[len(name) :]: leaf for leaf in found if isinstance(name, str) and is_within(leaf.name, name)}
    if not members:
        raise FieldError(f"{option}={name!r} names no field; there are {[leaf.name for leaf in found]}")
    return members


def _holds(target: Any, origin: Any) -> bool:
    """As when a value is added to a store, floats may round and nothing else may change."""
    if isinstance(target, np.dtype) and isinstance(origin, np.dtype):
        return np.can_cast(origin, target) or (target.kind not in "biu" and origin.kind != "c")
    return (type(target), target) == (type(origin), origin)


class _Gathered(NamedTuple):
    """All that relabelling some rows needs from the source.

    A window is the run of steps whose rewards add up to one value of the batch. A row has one, or one for each place
    of its sequence and each offset.
    """

    rows: Ids
    goals: Batch  # one for each row
    shown: Batch  # the same, as the batch is to show them
    lengths: Ids  # of the windows, as [rows, places, offsets]; 0 for padding
    steps: Batch | None  # of all windows, one after another; None if the batch holds them, or has no reward


class Relabelling:
    def __init__(self, source: Any, keys: GoalKeys, batch: Batch, options: dict[str, Any]) -> None:
        self._source, self._keys, self._batch, self._options = source, keys, batch, options
        self._is_sequence, self._decodes = batch.ids.ndim > 1, options.get("decode", True)
        self._is_padded = self._is_sequence and options.get("boundary", "pad") == "pad"
        if keys.is_partly_jpeg and not self._decodes:
            raise ArgumentError("with decode=False, the achieved and the desired goal must both be JPEG, or neither")
        self._rewards_in_batch = batch.get(keys.reward)
        # Whether each row is one step with all its keys, which is what compute_reward takes.
        self._rows_are_steps = (
            self._decodes
            and not (self._is_sequence or options.get("returns_to_go"))
            and keys.inputs is options.get("fields") is options.get("offsets") is None
            and (batch.steps is None or batch.steps[batch.steps.argmax()] == 1)
        )

    def apply(self, rows: Ids, goal_steps: Callable[[Ids], Ids], compute_reward: Callable[..., Any]) -> Ids:
        """Relabel these rows, and return those that were."""
        pieces = self._gather_live(rows, goal_steps)
        if not pieces:
            return rows[:0]
        found = pieces[0] if len(pieces) == 1 else _joined(pieces)
        self._put_goals(self._batch, found.rows, found.shown, self._batch.mask if self._is_padded else None)
        if self._rewards_in_batch is not None:
            put_rows(found.rows, self._rewards_in_batch, self._as_stored(self._rewards(found, compute_reward)))
        return found.rows

    def _gather_live(self, rows: Ids, goal_steps: Callable[[Ids], Ids]) -> list[_Gathered]:
        """Another process may evict a row just after it was drawn. Such a row keeps its own goal."""
        try:
            return [self._gather(rows, goal_steps)]
        except NotFoundError:
            halves = np.array_split(rows, 2) if len(rows) > 1 else ()
        return [piece for half in halves for piece in self._gather_live(half, goal_steps)]

    def _gather(self, rows: Ids, goal_steps: Callable[[Ids], Ids]) -> _Gathered:
        source, keys, ids = self._source, self._keys, self._batch.ids[rows]
        chosen = goal_steps(ids[:, int(self._options.get("burn_in", 0))] if self._is_sequence else ids)
        shown = goals = source.get(chosen, fields=(keys.next_achieved,))
        if not self._decodes:
            shown = source.get(chosen, fields=(keys.next_achieved,), decode=False)
        if self._rows_are_steps or self._rewards_in_batch is None:
            return _Gathered(rows, goals, shown, rows, None)
        starts, lengths = self._windows(rows, ids)
        if not (starts.ndim == 1 and lengths.max() == 1):
            starts = source.shift(np.repeat(starts.ravel(), lengths.ravel()), _counting_up(lengths.ravel()))
        return _Gathered(rows, goals, shown, lengths, source.get(starts, fields=keys.inputs))

    def _windows(self, rows: Ids, ids: Ids) -> tuple[Ids, Ids]:
        """The first step and the length of each window."""
        options = self._options
        lengths = np.ones_like(ids) if self._batch.steps is None else self._batch.steps[rows]
        if self._is_sequence:  # Places outside the episode stand for its nearest step.
            first = ids[np.arange(len(ids)), (ids >= 0).argmax(1)]
            ids = np.maximum.accumulate(np.maximum(ids, first[:, None]), 1)
        if named := [name for name in options.get("offsets") or () if is_within(self._keys.reward, name)]:
            offsets = np.asarray(options["offsets"][max(named, key=len)])
            if not options.get("random_n_step"):
                lengths = int(options.get("n_step", 1)) * (lengths > 0)
            elif offsets.min() < 0:  # Near its episode's end, a row's `steps` do not tell the n that it drew.
                raise ArgumentError("with random_n_step, Hindsight cannot give the reward at negative offsets")
            ids = self._source.shift(ids[..., None], offsets, clamp=True)
            lengths = np.minimum(self._source.positions(ids).after + 1, lengths[..., None])
        if options.get("returns_to_go"):
            lengths = (self._source.positions(ids).after + 1) * (lengths > 0)
        return ids, lengths

    def _rewards(self, found: _Gathered, compute_reward: Callable[..., Any]) -> NDArray[Any]:
        """The batch must have its new goals already."""
        keys, lengths, goals = self._keys, found.lengths, found.goals
        steps = self._batch[found.rows] if found.steps is None else found.steps
        is_single = lengths.ndim == 1 and len(steps.ids) == len(lengths)
        if not is_single:
            goals = goals[np.repeat(np.arange(len(lengths)), lengths.reshape(len(lengths), -1).sum(1))]
        if found.steps is not None:
            self._put_goals(steps, slice(None), goals, None)
        given = compute_reward(steps[keys.next_achieved], goals[keys.next_achieved], steps)
        rewards = checks.numbers("compute_reward's result", given)
        shape: Any = (len(steps.ids), *keys.reward_field.shape)
        if rewards.shape != shape:
            if rewards.shape not in ((*shape, 1), shape[:1] * (shape[1:] == (1,))) or not rewards.ndim:
                raise ArgumentError(f"compute_reward must return a reward for each row, {shape}, not {rewards.shape}")
            rewards = rewards.reshape(shape)
        if is_single:
            return rewards
        # Each reward is rounded as if it had been stored, and they are added up as a store does it.
        gamma = float(gamma_of(keys.reward, self._options.get("gamma", _DEFAULT_GAMMA)))
        counts = lengths.ravel()
        discounted = (self._as_stored(rewards).T * gamma ** _counting_up(counts)).T
        sums = np.zeros((len(counts), *shape[1:]))
        sums[counts > 0] = np.add.reduceat(discounted, (counts.cumsum() - counts)[counts > 0])
        return sums.reshape(*lengths.shape, *shape[1:])

    def _as_stored(self, rewards: NDArray[Any]) -> NDArray[Any]:
        dtype = self._keys.reward_field.dtype
        if rewards.dtype == dtype:
            return rewards
        try:
            with np.errstate(over="raise"):
                return rewards.astype(dtype)
        except FloatingPointError:
            raise FieldError(
                f"field {self._keys.reward!r}: a new reward or its sum, {np.abs(rewards).max():g} in size, is too "
                f"large for {dtype}"
            ) from None

    def _put_goals(self, batch: Batch, rows: Any, goals: Batch, mask: NDArray[np.bool_] | None) -> None:
        for target, origin in self._keys.targets.items():
            if (values := batch.get(target)) is None:
                continue
            new = goals[origin]
            if isinstance(values, list):
                has_offsets = any(is_within(target, name) for name in self._options.get("offsets") or ())
                axes = self._is_sequence + has_offsets if batch is self._batch else 0
                for row, goal in zip(np.arange(len(values))[rows].tolist(), new, strict=True):
                    values[row] = _filled(values[row], goal, axes, None if mask is None else mask[row])
            elif values.ndim == new.ndim:
                put_rows(rows, values, new)
            else:
                values[rows] = new[(slice(None), *[None] * (values.ndim - new.ndim))]
                if mask is not None:
                    values[~mask] = 0


def _filled(old: Any, goal: Any, axes: int, mask: NDArray[np.bool_] | None) -> Any:
    """Lists nested so many axes deep, with the goal in place of each item that is no padding."""
    if not axes:
        return goal
    return [_filled(item, goal, axes - 1, None) if mask is None or mask[at] else item for at, item in enumerate(old)]


def _counting_up(lengths: Ids) -> Ids:
    """0 to `length - 1`, for one length after another."""
    counts: Ids = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return counts


def _joined(pieces: list[_Gathered]) -> _Gathered:
    rows, goals, shown, lengths, steps = zip(*pieces, strict=True)
    return _Gathered(
        np.concatenate(rows),
        concatenate(goals),
        concatenate(shown),
        np.concatenate(lengths),
        None if steps[0] is None else concatenate(steps),
    )
