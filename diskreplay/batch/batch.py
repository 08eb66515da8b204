"""A mapping of arrays, with what the sampler adds as attributes."""

from __future__ import annotations

import functools
import math
import operator
import reprlib
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from diskreplay.batch import groups, tensors
from diskreplay.batch.rows import take_rows
from diskreplay.errors import ArgumentError, FieldError

ATTRIBUTES = (
    "ids",
    "steps",
    "discount",
    "weights",
    "probabilities",
    "mask",
    "is_first",
    "step_weights",
    "padded",
    "source",
    "relabelled",
)


class Batch(MutableMapping[str, Any]):
    """The stored fields, `next_*`, `terminated` and `truncated`, as arrays that the caller owns.

    What the sampler adds are attributes, so that they cannot collide with a field's name. A source of your own builds
    its batches with `Batch(values, ids=...)`, which copies no array. An attribute that is not given is None.

    `batch["obs/camera"]` reaches into a group. `batch[rows]`, with a slice, indices or a mask, is a batch of those
    rows, attributes included; a slice shares this one's memory.

    A batch is a pytree for PyTorch and JAX, whose leaves are the arrays among its keys and attributes. Text and JSON
    are part of the tree's structure, so leave them out with `fields=` before `jax.jit`, or each batch compiles anew.

    Attributes:
        ids: int64; -1 at a place in a sequence that has no step.
        steps: How many transitions each n-step window holds.
        discount: float32 `gamma ** steps`, or 0 if terminated. A dict if `gamma` was one.
        weights: float32 importance weights, one for each transition or sequence. All 1 unless drawn by priority.
        probabilities: The chance of each draw; None for ids that the caller chose.
        mask: False at a place in a sequence that has no step.
        is_first: Whether the step begins an episode.
        step_weights: For sequences, each step's own importance weight, 0 where `mask` is false; else None.
        padded: With `offsets`, for each of its keys, whether the step lay outside the episode; else None.
        source: From a `Mixture`, each row's index in its `sources`; else None.
        relabelled: From `Hindsight`, whether the row was given another goal; else None.
        reward_keys: The keys that `total_reward` adds up, such as `("reward/forward", "reward/control")`. Unless it
            is given, it names `"reward"`, if that is a key.
    """

    __slots__ = ("_values", "reward_keys", *ATTRIBUTES)

    def __init__(
        self,
        values: Mapping[str, Any] | None = None,
        *,
        ids: Any = None,
        steps: Any = None,
        discount: Any = None,
        weights: Any = None,
        probabilities: Any = None,
        mask: Any = None,
        is_first: Any = None,
        step_weights: Any = None,
        padded: Any = None,
        source: Any = None,
        relabelled: Any = None,
        reward_keys: tuple[str, ...] | None = None,
    ) -> None:
        self._values: dict[str, Any] = {} if values is None else {**values}
        self.ids = ids
        self.steps = steps
        self.discount = discount
        self.weights = weights
        self.probabilities = probabilities
        self.mask = mask
        self.is_first = is_first
        self.step_weights = step_weights
        self.padded = padded
        self.source = source
        self.relabelled = relabelled
        if reward_keys is None:
            reward_keys = ("reward",) if "reward" in self._values else ()
        self.reward_keys = reward_keys

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """A pickle of release 1.0 has fewer attributes, and holds the reward keys as paths."""
        slots = dict(state[1])
        if "_rewards" in slots:
            slots["reward_keys"] = tuple("/".join(path) for path in slots.pop("_rewards"))
        Batch.__init__(self, slots.pop("_values", None), **slots)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is str:
            group, key = (key not in self._values and groups.locate(self._values, key)) or (self._values, key)
            return group[key]
        try:
            return self._values[key]
        except (KeyError, TypeError):
            pass
        if isinstance(key, slice | int | list | range) or hasattr(key, "shape"):
            return self._rows(key)
        if isinstance(key, tuple) and any(isinstance(part, slice) for part in key):
            raise ArgumentError("a batch is indexed by its rows alone; slice other axes key by key: batch[key][:, 1:]")
        group, key = self._locate(key)
        return group[key]

    # PyTorch's DataLoader keeps a mapping's type and attributes only if it can copy and update it.
    def __setitem__(self, key: str, value: Any) -> None:
        group, key = self._locate(key)
        group[key] = value

    def __delitem__(self, key: str) -> None:
        group, key = self._locate(key)
        del group[key]

    def __contains__(self, key: object) -> bool:
        group, key = self._locate(key)
        return key in group

    def get(self, key: str, default: Any = None) -> Any:
        group, key = self._locate(key)
        return group.get(key, default)

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()

    def __copy__(self) -> Batch:
        return self.map(lambda array: array)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        """The number of keys, as for any mapping. `len(batch.ids)` counts the rows."""
        return len(self._values)

    def __repr__(self) -> str:
        shape = f"{tuple(self.ids.shape)}, " if hasattr(self.ids, "shape") else ""
        return f"Batch({shape}keys={list(self._values)})"

    @property
    def total_reward(self) -> Any:
        """The sum of the batch's reward fields. Several of float16, which ends at 65,504, are added as float32."""
        if not self.reward_keys:
            raise ArgumentError("the batch has no field with role='reward'")
        rewards = [self[key] for key in self.reward_keys]
        shapes = {tuple(reward.shape) for reward in rewards}
        if len(shapes) > 1:
            raise ArgumentError(f"reward fields of different shapes have no sum: {sorted(shapes)}")
        if len(rewards) > 1 and str(rewards[0].dtype) in ("float16", "torch.float16"):
            rewards[0] = rewards[0].float() if hasattr(rewards[0], "float") else rewards[0].astype("float32")
        try:
            with np.errstate(over="raise"):
                return functools.reduce(operator.add, rewards)
        except FloatingPointError:
            raise FieldError(f"the sum of {list(self.reward_keys)} is too large for {rewards[0].dtype}") from None

    def joint(self, key: str) -> Any:
        """The values nested under `key`, each flattened, joined in their declared order: a central critic's input."""
        axes = 1 if self.ids is None else len(self.ids.shape)
        parts = []
        for value in groups.named_members({key: self[key]}).values():
            if not hasattr(value, "shape"):
                raise ArgumentError(f"{key!r} holds text, JSON or ragged values, which cannot be joined")
            parts.append(value.reshape(*value.shape[:axes], math.prod(value.shape[axes:])))
        return groups.join_arrays(parts, -1)

    def map(self, convert: Callable[[Any], Any]) -> Batch:
        """A batch with `convert` applied to every array or tensor, attributes included. Text and JSON stay."""
        return self._changed(lambda value: groups.convert_arrays(value, convert))

    def to_torch(self, device: Any = "cpu", *, dtype: Any = None) -> Batch:
        """The same batch as tensors. Those on the CPU that need no cast share this batch's memory.

        Args:
            dtype: One type casts every numeric key, flags included. A dict casts only the keys or groups that it
                names, as in `{"obs": torch.float32, "next_obs": torch.float32}`. Attributes are never cast.
        """
        move = tensors.move_by_key if isinstance(dtype, Mapping) else tensors.move
        return self._changed(lambda value: tensors.move(value, device), move(self._values, device, dtype))

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        """The same batch as PyTorch tensors on `device`, moved as `Tensor.to` moves one."""
        return self._changed(lambda value: tensors.move(value, device, None, non_blocking))

    def into(self, out: Mapping[str, Any] | None) -> Batch:
        """Copy this batch into `out`, and return the copy: how a source of your own serves the option `out=`.

        Args:
            out: An earlier batch, or a dict of arrays, with the same keys; it may lack the two flags. If it does not
                fit, nothing is written. With None, this batch itself is returned.
        """
        if out is None:
            return self
        if not isinstance(out, Mapping):
            raise ArgumentError(f"out must be a batch or a dict of arrays, not {type(out).__name__}")
        theirs, ours = groups.named_members(out), groups.named_members(self._values)
        if odd := sorted((theirs.keys() ^ ours.keys()) - {"terminated", "truncated"}):
            raise ArgumentError(f"out and this read must have the same keys, but only one of them has {odd}")
        for name, value in ours.items():
            if name in theirs and not groups.has_room(theirs[name], value):
                wanted = f"writable NumPy array of {value.dtype} {value.shape}" if hasattr(value, "shape") else "list"
                raise ArgumentError(f"out[{name!r}] must be a {wanted}")
        return (out if isinstance(out, Batch) else Batch(out))._take_over(self)

    def _locate(self, key: Any) -> tuple[dict[str, Any], Any]:
        return (isinstance(key, str) and groups.locate(self._values, key)) or (self._values, key)

    def _rows(self, rows: Any) -> Batch:
        if isinstance(rows, list | range):
            rows = np.asarray(rows, None if len(rows) else np.int64)
        if len(getattr(rows, "shape", ())) != 1 and "bool" in str(getattr(rows, "dtype", type(rows))):
            raise ArgumentError(f"a mask needs one value for each row, not the shape {tuple(np.shape(rows))}")
        if getattr(self.ids, "shape", None) == ():
            raise ArgumentError("this batch holds a single transition, with no axis of rows")
        return self._changed(functools.partial(take_rows, rows))

    def _changed(self, change: Callable[[Any], Any], values: dict[str, Any] | None = None) -> Batch:
        """A batch with each attribute changed, and the keys too unless `values` replaces them."""
        attributes = {name: change(value) for name in ATTRIBUTES if (value := getattr(self, name)) is not None}
        return Batch(change(self._values) if values is None else values, **attributes, reward_keys=self.reward_keys)

    def _take_over(self, fresh: Batch) -> Batch:
        """Become `fresh`, in this batch's own memory wherever that fits."""
        self._values, self.reward_keys = groups.refill(self._values, fresh._values), fresh.reward_keys
        for name in ATTRIBUTES:
            setattr(self, name, groups.refill(getattr(self, name), getattr(fresh, name)))
        return self


def concatenate(batches: Iterable[Batch]) -> Batch:
    """One batch with the rows of all these, which must have the same keys and shapes.

    An attribute that some of them lack is None, except that rows without `relabelled` count as not relabelled.
    """
    parts = list(batches)
    if not parts or not all(isinstance(part, Batch) for part in parts):
        raise ArgumentError(f"concatenate takes a list of one or more batches, not {reprlib.repr(batches)}")
    joined = Batch(groups.join_rows([part._values for part in parts], ""), reward_keys=parts[0].reward_keys)
    for name in ATTRIBUTES:
        values = [getattr(part, name) for part in parts]
        if name == "relabelled" and any(value is not None for value in values):
            values = [np.zeros(len(part.ids), bool) if part.relabelled is None else part.relabelled for part in parts]
        if all(value is not None for value in values):
            setattr(joined, name, groups.join_rows(values, name))
    return joined
