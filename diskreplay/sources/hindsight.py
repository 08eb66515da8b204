"""Hindsight experience replay: goals that an episode did reach, in place of the one that it was given."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Iterable
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diskreplay.batch import Batch
from diskreplay.errors import ArgumentError
from diskreplay.sampling.mass import Mass
from diskreplay.sources import checks
from diskreplay.sources.relabelling import GoalKeys, Relabelling
from diskreplay.sources.source import MEMBERS, OwnRandom, Source, mass_of, missing, require

STRATEGIES = ("future", "final", "episode")
_FAR = 1 << 40  # more steps than an episode has


class Hindsight:
    """A source that gives some rows a goal that their episode reached, and the reward that they would then have had.

    The new goal is the achieved goal in the next observation of a step of the row's episode. It replaces the desired
    goal in both observations, and `batch.relabelled` marks the row. A sequence gets one goal, chosen from its drawn
    step. With `n_step` or `returns_to_go`, each step's reward is computed anew. The flags do not change, and nor does
    the store.

    Draws are from finished episodes unless you pass `finished=False`, since an open one offers only near goals.

    Args:
        source: A buffer, a subset, a mixture, or another `Source` with `get`, `positions` and `shift`.
        compute_reward: `compute_reward(next_achieved, goals, batch)` returns a reward for each of its rows. It is
            called once for each batch. Its rows are the relabelled ones or, where a row covers several steps, each of
            those steps; `batch` holds them as single transitions, with their new goals.
        achieved: The observation, or the group of observations, that says what was reached.
        desired: The field that holds the goal, with the same shape.
        strategy: Which step gives the goal: `"future"` draws from the row's own step to the episode's last,
            `"episode"` draws from the whole episode, and `"final"` takes the last.
        ratio: The part of each batch that is relabelled, rounded down to whole rows.
        reward: The reward field to replace. It is needed only if there are several, and none is named `"reward"`.
        reward_inputs: The keys that `compute_reward` reads from its `batch`. By default it gets all, so name the few
            that it needs if transitions are large.
    """

    def __init__(
        self,
        source: Source,
        compute_reward: Callable[[Any, Any, Batch], ArrayLike],
        *,
        achieved: str = "obs/achieved_goal",
        desired: str = "obs/desired_goal",
        strategy: Literal["future", "final", "episode"] = "future",
        ratio: float = 0.8,
        reward: str | None = None,
        reward_inputs: Iterable[str] | None = None,
    ) -> None:
        require(source, (*MEMBERS, "get", "positions", "shift"), "Hindsight")
        if not callable(compute_reward):
            raise ArgumentError(f"compute_reward must be a function, not {reprlib.repr(compute_reward)}")
        if not isinstance(strategy, str) or strategy not in STRATEGIES:
            raise ArgumentError(f"strategy must be one of {STRATEGIES}, not {strategy!r}")
        if (share := checks.numbers("ratio", ratio)).shape or not 0 <= share <= 1:
            raise ArgumentError(f"ratio must be a number from 0 to 1, not {reprlib.repr(ratio)}")
        if isinstance(reward_inputs, str):
            reward_inputs = [reward_inputs]
        self._source: Any = source
        self._compute_reward, self._strategy, self._ratio = compute_reward, strategy, float(share)
        self._names = achieved, desired, reward, None if reward_inputs is None else tuple(reward_inputs)
        self._found_keys = None if (fields := source.fields) is None else GoalKeys(fields, *self._names)
        self._own_random = OwnRandom()

    @property
    def source(self) -> Source:
        source: Source = self._source
        return source

    @property
    def fields(self) -> dict[str, Any] | None:
        return self.source.fields

    @property
    def random(self) -> np.random.Generator:
        """The source's random state, which also chooses the goals."""
        return getattr(self._source, "random", None) or self._own_random.get()

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        return f"Hindsight({self._source!r}, strategy={self._strategy!r}, ratio={self._ratio})"

    def __getattr__(self, name: str) -> NoReturn:
        raise missing(self, name)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(zip(("achieved", "desired", "reward", "reward_inputs"), self._names, strict=True))
        settings = {"strategy": self._strategy, "ratio": self._ratio}
        return {"source": self._source, "compute_reward": self._compute_reward, **settings, **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Hindsight.__init__(self, **state)

    def sample(self, n: int, **options: Any) -> Batch:
        """Draw n transitions and relabel some, with the options of `Buffer.sample`."""
        return self._relabel(self._source.sample(n, **_finished(options)), options)

    def sample_sequences(self, n: int, length: int, **options: Any) -> Batch:
        """Draw n sequences and relabel some, with the options of `Buffer.sample_sequences`."""
        if options.get("boundary") == "cross":
            raise ArgumentError("boundary='cross' runs into other episodes, where a goal in hindsight has no meaning")
        return self._relabel(self._source.sample_sequences(n, length, **_finished(options)), options)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        """The source's. Ids are the source's too."""
        return self.source.update_priorities(ids, priorities)

    def priorities(self, ids: ArrayLike) -> Any:
        """The source's."""
        return self._source.priorities(ids)

    def get(self, ids: ArrayLike, **options: Any) -> Any:
        """The source's: transitions as they are stored."""
        return self._source.get(ids, **options)

    def get_sequences(self, ids: ArrayLike, length: int, **options: Any) -> Any:
        """The source's: sequences as they are stored."""
        return self._source.get_sequences(ids, length, **options)

    def positions(self, ids: ArrayLike) -> Any:
        """The source's."""
        return self._source.positions(ids)

    def shift(self, ids: ArrayLike, steps: ArrayLike, *, clamp: bool = False) -> Any:
        """The source's."""
        return self._source.shift(ids, steps, clamp=clamp)

    def mass(self, **condition: Any) -> Mass:
        """The source's, of finished episodes by default."""
        mass: Mass = mass_of(self._source, _finished(condition))
        return mass

    def try_draws(self, n: int, **condition: Any) -> int:
        """The source's, of finished episodes by default."""
        return int(self._source.try_draws(n, **_finished(condition)))

    def _relabel(self, batch: Batch, options: dict[str, Any]) -> Batch:
        if self._found_keys is None:
            self._found_keys = GoalKeys(self._source.fields, *self._names)
        count = len(batch.ids)
        turn = int(self.random.random() * count)
        (rows,) = _scattered_twice(self._ratio, count)[turn : turn + count].nonzero()
        relabelled = np.zeros(count, bool) if batch.relabelled is None else batch.relabelled
        relabelling = Relabelling(self._source, self._found_keys, batch, options)
        if len(rows):
            relabelled[relabelling.apply(rows, self._goal_steps, self._compute_reward)] = True
        batch.relabelled = relabelled
        return batch

    def _goal_steps(self, ids: NDArray[np.int64]) -> Any:
        """The steps whose next observations give the goals."""
        if self._strategy == "final":
            return self._source.shift(ids, _FAR, clamp=True)
        place = self._source.positions(ids)
        lots = self.random.random(len(ids))
        if self._strategy == "future":
            steps = (lots * (place.after + 1)).astype(np.int64)
        else:
            steps = (lots * (place.before + place.after + 1)).astype(np.int64) - place.before
        return self._source.shift(ids, steps, clamp=True)  # The episode's start may have been evicted meanwhile.


@functools.lru_cache(16)
def _scattered_twice(ratio: float, count: int) -> NDArray[np.bool_]:
    """A mask with that part of so many rows, twice over.

    Starting at a random place in it gives each row the same chance, and is much quicker than shuffling it anew.
    """
    return np.tile(np.random.default_rng(0).permutation(count) < int(round(ratio * count, 9)), 2)


def _finished(options: dict[str, Any]) -> dict[str, Any]:
    return {"finished": True, **options}
