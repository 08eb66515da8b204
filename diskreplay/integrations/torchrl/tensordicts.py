"""Converts between a store's names and shapes, and those of TorchRL's TED layout."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import NonTensorData, NonTensorStack, TensorDict, TensorDictBase, is_leaf_nontensor

from diskreplay import ArgumentError, Batch, FieldError
from diskreplay.integrations._values import Key, Values, flat, nested, next_key

TRAJECTORY, MASK = ("collector", "traj_ids"), ("collector", "mask")
FLAG_KEYS = (("terminated",), ("truncated",))

_FLAGS = ("done", "terminated", "truncated")
_BOOKKEEPING = ("index", "priority_weight", "_weight", "steps_to_next_obs")


def to_tensordict(batch: Batch, device: Any = None) -> TensorDictBase:
    """The batch, with the shape of its `ids`, as TorchRL's loss modules take it. By default it stays on its device.

    `index` holds the ids, `priority_weight` the weights, and `steps_to_next_obs` the length of each n-step window.
    Sequences also get `("collector", "mask")` and `is_init`.
    """
    batch = batch.to_torch(getattr(batch.ids, "device", "cpu") if device is None else device)
    shape, is_sequences = batch.ids.shape, batch.step_weights is not None
    terminated, truncated = batch["terminated"].bool()[..., None], batch["truncated"].bool()[..., None]
    entries: Values = {
        ("next", "done"): terminated | truncated,
        ("next", "terminated"): terminated,
        ("next", "truncated"): truncated,
        **{(flag,): torch.zeros_like(terminated) for flag in _FLAGS},
        ("index",): batch.ids,
        ("priority_weight",): batch.weights[..., None] * batch.mask if is_sequences else batch.weights,
        ("steps_to_next_obs",): batch.steps[..., None],
    }
    if is_sequences:
        entries[MASK] = batch.mask
        if "is_init" not in batch:
            entries["is_init",] = batch.is_first[..., None]
    for key, value in flat(batch).items():
        if key in FLAG_KEYS:
            continue
        place = _ted_key(key)
        if place in entries:
            raise FieldError(f"field {'/'.join(key)!r} would overwrite {place}; leave it out with fields=")
        if not isinstance(value, torch.Tensor):
            value = _non_tensor(value, len(shape))
        elif key[0] == "reward" and (len(key) > 1 or value.shape == shape):
            value = value[..., None]
        entries[place] = value
    return TensorDict(nested(entries), batch_size=shape, device=batch.ids.device)


def flattened(data: TensorDictBase) -> TensorDictBase:
    """The data with one axis of rows."""
    if not isinstance(data, TensorDictBase):
        raise ArgumentError(f"data must be a TensorDict, not {type(data).__name__}")
    if data.get(("next", "terminated"), None) is None:
        raise FieldError("the data lacks ('next', 'terminated'); 'done' cannot say whether an episode was truncated")
    return data.reshape(data.batch_size.numel())


def as_steps(rows: TensorDictBase) -> Values:
    """Every value under its name in a store."""
    terminated = column(rows, ("next", "terminated"), False)
    stopped = column(rows, ("next", "done"), False) & ~terminated
    steps: Values = {("terminated",): terminated, ("truncated",): stopped | column(rows, ("next", "truncated"), False)}
    given: Values = {
        (key,) if isinstance(key, str) else key: value
        for key, value in rows.items(include_nested=True, leaves_only=True, is_leaf=is_leaf_nontensor)
    }
    for place, value in given.items():
        name = place[1:] if place[0] == "next" else place
        if name[0] in (*_FLAGS, *_BOOKKEEPING) or (name[0] == "collector" and place != TRAJECTORY):
            continue
        if name[-1] == "reward" and name == place:
            continue  # a reward at the root is the previous step's
        key: Key = ("obs", *name[1:]) if name[0] == "observation" else name
        if name[-1] == "reward":
            key = ("reward", *name[:-1])
            value = value.squeeze(-1) if value.ndim > 1 and (len(key) > 1 or value.ndim == 2) else value
        elif name != place:
            key = next_key(key)
        if key in steps or (key[0] == "reward" and len(key) > 1 and ("next", "reward") in given):
            raise FieldError(f"{place} and another key both belong under {key[0]!r}; exclude one of them")
        steps[key] = value if isinstance(value, torch.Tensor) else value.tolist()
    return steps


def column(rows: TensorDictBase, place: Key, default: bool | int) -> NDArray[Any]:
    """One number for each row, of the default's type."""
    value = rows.get(place, None)
    if value is None:
        return np.full(len(rows), default)
    if value.numel() != len(rows):
        raise FieldError(f"{place} must hold one value for each step, not {tuple(value.shape[1:])}")
    return np.asarray(value.numpy(force=True), type(default)).reshape(-1)


def _ted_key(key: Key) -> Key:
    if key[0] == "reward":
        return ("next", *key[1:], "reward")
    name = key[0].removeprefix("next_")
    place = ("observation" if name == "obs" else name, *key[1:])
    return place if name == key[0] else ("next", *place)


def _non_tensor(value: Any, depth: int) -> Any:
    """Text, JSON and ragged arrays, which a batch holds in lists `depth` deep."""
    return NonTensorStack(*(_non_tensor(member, depth - 1) for member in value)) if depth else NonTensorData(value)
