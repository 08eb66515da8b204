"""`DiskReplayBuffer`: what TorchRL's trainers, collectors and users call on a `TensorDictReplayBuffer`."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.objectives import DQNLoss

import diskreplay
from diskreplay import ArgumentError, Batch, Buffer, Field, NotEnoughDataError, NotFoundError, ReadOnlyError
from diskreplay.integrations._saves import check_keep, store_path, take_save
from diskreplay.integrations.torchrl.adding import Trajectories
from diskreplay.integrations.torchrl.fields import fields_with
from diskreplay.integrations.torchrl.samplers import Slices, reduced, settings_of
from diskreplay.integrations.torchrl.tensordicts import TRAJECTORY, flattened, to_tensordict

# Where TorchRL's own buffers put importance weights. Release 0.11 renamed the key, and taught its losses to read it.
_WEIGHT = "priority_weight" if hasattr(DQNLoss.default_keys, "priority_weight") else "_weight"


class DiskReplayBuffer:
    """Takes the place of `TensorDictReplayBuffer`, or with `alpha`, of `TensorDictPrioritizedReplayBuffer`.

    The store is created, or resumed, on first use, and the first data sets its fields. A pickled buffer shares the
    store, as a collector's workers need. A copy reads a snapshot, and cannot be changed.

    Args:
        path: The store's folder.
        max_size: How many transitions to keep. None keeps all.
        sampler: One of TorchRL's `RandomSampler`, `PrioritizedSampler`, `SliceSampler`, `PrioritizedSliceSampler` and
            `SamplerWithoutReplacement`. Only its settings are used.
        alpha: Turns priorities on. A prioritized sampler's `alpha`, `beta`, `eps` and `reduction` come first.
        transform: Applied to each sample. If it has `inv`, that is applied to what is added.
        n_step: Sample n-step returns, discounted by `gamma`. Give the loss the same gamma.
        device: Where samples go.
        keep_checkpoints: Each `state_dict` deletes all but this many of the latest saves. None keeps all.
        seed: By default it follows `torch.manual_seed`.
    """

    shared = True
    _buffer: Buffer | None = None
    _epoch: tuple[object, Iterator[Batch]] | None = None
    _is_copy = False

    def __init__(
        self,
        path: str | os.PathLike[str],
        max_size: int | None = None,
        *,
        batch_size: int | None = None,
        sampler: Any = None,
        alpha: float | None = None,
        beta: float = 0.4,
        eps: float = 1e-8,
        reduction: str = "max",
        priority_key: Any = "td_error",
        transform: Callable[[TensorDictBase], TensorDictBase] | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        device: Any = "cpu",
        keep_checkpoints: int | None = None,
        seed: int | None = None,
    ) -> None:
        check_keep(keep_checkpoints)
        self._settings: dict[str, Any] = {"alpha": alpha, "beta": beta, "eps": eps, "reduction": reduction}
        self._settings |= settings_of(sampler)
        if self._settings["reduction"] not in ("max", "min", "mean", "median", "sum"):
            raise ArgumentError(f"reduction must be 'max', 'min', 'mean', 'median' or 'sum', not {reduction!r}")
        if self._settings["alpha"] is not None and (max_size is None or "drop_last" in self._settings):
            raise ArgumentError("priorities need a max_size, and a sampler that draws with replacement")
        self.sampler, self.batch_size, self.priority_key = sampler, batch_size, priority_key
        self.n_step, self.gamma, self.device = n_step, gamma, torch.device(device)
        self._path, self._keep = str(store_path(path)), keep_checkpoints
        self._max_size = None if max_size is None else int(max_size)
        self._seed = torch.initial_seed() if seed is None else seed
        self._transforms = [] if transform is None else [transform]
        self._trajectories, self._uncounted = Trajectories(), 0

    @property
    def buffer(self) -> Buffer:
        """The handle on the store."""
        if self._buffer is None:
            self._buffer = self._create(None)
        return self._buffer

    @property
    def storage(self) -> Any:
        """What trainers and collectors read of a storage: `device`, `max_size`, `ndim` and `initialized`."""
        return SimpleNamespace(device=self.device, max_size=self._max_size, ndim=1, initialized=True)

    @property
    def _storage(self) -> Any:
        """A multi-process collector asks for this one. Its workers then send their data from the CPU."""
        return SimpleNamespace(device=None, initialized=True)

    @property
    def write_count(self) -> int:
        """How many transitions all processes have added, evicted ones included."""
        return self.buffer.ids.stop - self._uncounted

    def __len__(self) -> int:
        return len(self.buffer)

    def __repr__(self) -> str:
        return f"DiskReplayBuffer({self._path!r}, max_size={self._max_size}, batch_size={self.batch_size})"

    def add(self, data: TensorDictBase) -> Any:
        """Add one step, or one step of each of several environments, and return the `index` of each."""
        index = self.extend(data.unsqueeze(-1)).reshape(data.batch_size)
        return index if data.batch_size else int(index)

    def extend(self, data: TensorDictBase, *, update_priority: bool | None = None) -> torch.Tensor:
        """Add steps, and return the `index` of each, in one axis. The data's last axis is time.

        Args:
            update_priority: Unless it is False, a `priority_key` in the data gives the steps their priorities.
        """
        buffer = self._writable()
        for transform in reversed(self._transforms):
            data = getattr(transform, "inv", lambda same: same)(data)
            if data is None:  # the transform holds the steps back
                return torch.zeros(0, dtype=torch.long)
        if not len(flattened(data)):
            return torch.zeros(0, dtype=torch.long)
        steps = _without_false_truncations(data.exclude(self.priority_key))
        if buffer.fields is None:
            self._declare(steps)
        index = torch.from_numpy(self._trajectories.add(buffer, steps))
        if update_priority is not False and (priorities := data.get(self.priority_key, None)) is not None:
            self.update_priority(index, priorities)
        return index[index >= 0]

    def sample(self, batch_size: int | None = None, return_info: bool = False) -> Any:
        """Draw a TensorDict. With `return_info`, a dict with its `index` and any `priority_weight` comes too."""
        count = self.batch_size if batch_size is None else batch_size
        if count is None:
            raise ArgumentError("give a batch_size, to `sample` or to the buffer")
        if "drop_last" in self._settings:
            data = self._converted(self._next_of_epoch(count))
        elif "slices" in self._settings:
            slices = Slices(*self._settings["slices"])
            boundary: Any = "full" if slices.strict_length else "pad"
            batch = self.buffer.sample_sequences(*slices.split(count), boundary=boundary, **self._draw_options())
            data = self._converted(batch, slices.lay_out)
        else:
            data = self._converted(self.buffer.sample(count, **self._draw_options()))
        info = {key: data[key] for key in ("index", _WEIGHT) if key in data}
        return (data, info) if return_info else data

    def __iter__(self) -> Iterator[TensorDictBase]:
        """Samples without end, or with a `SamplerWithoutReplacement`, one pass over what is there at the first."""
        # A trainer makes its iterator before it adds the data.
        if "drop_last" in self._settings and self.batch_size is not None:
            yield from map(self._converted, self._new_epoch(self.batch_size))
        else:
            while True:
                yield self.sample()

    def __getitem__(self, index: Any) -> Any:
        """The steps with this `index`. A slice counts from the oldest step, and a negative number from the newest."""
        if isinstance(index, str | tuple):
            return self[:][index]
        live = self.buffer.ids
        ids = np.asarray(live[index], np.int64) if isinstance(index, slice) else torch.as_tensor(index).cpu().numpy()
        data = self._converted(self.buffer.get(np.atleast_1d(np.where(ids < 0, ids + live.stop, ids))), n_step=1)
        return data if ids.ndim else data[0]

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set priorities by `index`. Steps that have been evicted are skipped. Without priorities it does nothing."""
        if self._settings["alpha"] is not None:
            index, priority = torch.as_tensor(index), torch.as_tensor(priority)
            priority = priority.reshape(()).expand(index.shape) if priority.numel() == 1 else priority
            self._writable().update_priorities(index, reduced(priority, index.shape, self._settings["reduction"]))

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        """Set the priorities of a sample to what the loss has written under `priority_key`."""
        if (priorities := data.get(self.priority_key, None)) is not None:
            self.update_priority(data["index"], priorities)

    def append_transform(self, transform: Callable[[TensorDictBase], TensorDictBase]) -> DiskReplayBuffer:
        """Apply one more transform, after the others. Returns the buffer."""
        self._transforms.append(transform)
        return self

    def empty(self, empty_write_count: bool = True) -> None:
        """Evict everything. Checkpoints stay."""
        self._writable().clear()
        self._uncounted = self.buffer.ids.stop if empty_write_count else self._uncounted

    def share(self, shared: bool = True) -> DiskReplayBuffer:
        """Does nothing, because a store is always shared between processes. Returns the buffer."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """Take a checkpoint in the store. The dict only names it, so keep the store's folder."""
        name = take_save(self._writable(), "torchrl-", self._keep)
        own = {"uncounted": self._uncounted, "beta": self._beta(), "trajectories": self._trajectories.save()}
        return {"checkpoint": name, "store": self._path, "own": json.dumps(own)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore that checkpoint. It fails if another process is writing, so call it before collecting."""
        if "checkpoint" not in state_dict:
            raise ArgumentError(
                "this state is not a DiskReplayBuffer's; load it into its own kind, and `extend` this one"
            )
        try:
            self._writable().restore(state_dict["checkpoint"])
        except NotFoundError as error:
            if state_dict["store"] == self._path:
                raise
            raise NotFoundError(
                f"this save is in the store at {state_dict['store']}, but the buffer's path is {self._path}. "
                "To start another run from it, copy that store's folder to this path"
            ) from error
        own = json.loads(state_dict["own"])
        self._uncounted, self._trajectories, self._epoch = own["uncounted"], Trajectories(own["trajectories"]), None
        self._settings["beta"] = own["beta"]
        if hasattr(self.sampler, "beta"):
            self.sampler.beta = own["beta"]

    def dumps(self, path: str | os.PathLike[str]) -> None:
        """Write `state_dict` into this folder."""
        Path(path).mkdir(parents=True, exist_ok=True)
        Path(path, "diskreplay.json").write_text(json.dumps(self.state_dict()))

    def loads(self, path: str | os.PathLike[str]) -> None:
        """Restore what `dumps` wrote."""
        self.load_state_dict(json.loads(Path(path, "diskreplay.json").read_text()))

    def close(self) -> None:
        """Let go of the store. Using the buffer again reopens it, unless it is a copy."""
        if self._buffer is not None:
            self._buffer.close()
        self._buffer, self._epoch = self._buffer if self._is_copy else None, None

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens the store only when it needs to, so that `load_state_dict` can come before that."""
        state = {key: value for key, value in vars(self).items() if key not in ("_epoch", "_trajectories")}
        own = {"sampler": None, "_settings": self._settings | {"beta": self._beta()}}
        return state | own | {"_buffer": self._buffer if self._is_copy else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _trajectories=Trajectories())

    def __copy__(self) -> DiskReplayBuffer:
        copied = object.__new__(type(self))
        state = {"_transforms": list(self._transforms), "_is_copy": True, "_buffer": self.buffer.snapshot()}
        copied.__setstate__(self.__getstate__() | state)
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> DiskReplayBuffer:
        copied = copy.copy(self)
        copied._transforms = copy.deepcopy(self._transforms, memo)
        return copied

    def _writable(self) -> Buffer:
        if self._is_copy:
            raise ReadOnlyError(f"this replay buffer is a copy, and changing it would change {self._path}")
        return self.buffer

    def _create(self, fields: dict[str, Any] | None) -> Buffer:
        settings = {"alpha": self._settings["alpha"], "epsilon": self._settings["eps"], "seed": self._seed}
        return diskreplay.create(self._path, capacity=self._max_size, fields=fields, exist_ok=True, **settings)

    def _declare(self, data: TensorDictBase) -> None:
        fields = fields_with(data, for_bfloat16="bfloat16")
        if data.get(TRAJECTORY, None) is not None:
            fields["collector"] = {"traj_ids": Field((), "int64")}
        try:
            self._create(fields).close()
        except ArgumentError:
            if self.buffer.fields is None:  # otherwise another worker came first
                raise

    def _beta(self) -> float:
        """TorchRL's schedulers change the sampler's."""
        return float(getattr(self.sampler, "beta", self._settings["beta"]))

    def _draw_options(self) -> dict[str, Any]:
        return {"beta": self._beta(), "n_step": self.n_step, "gamma": self.gamma}

    def _new_epoch(self, count: int) -> Iterator[Batch]:
        return self.buffer.epoch(count, drop_last=self._settings["drop_last"], n_step=self.n_step, gamma=self.gamma)

    def _next_of_epoch(self, count: int) -> Batch:
        """A pass starts again when the buffer has changed, as TorchRL's does."""
        contents = self.buffer.ids, count
        if self._epoch is None or self._epoch[0] != contents or (batch := next(self._epoch[1], None)) is None:
            self._epoch = contents, self._new_epoch(count)
            if (batch := next(self._epoch[1], None)) is None:
                raise NotEnoughDataError(f"the buffer holds {len(self)} transitions, and a batch needs {count}")
        return batch

    def _converted(
        self, batch: Batch, lay_out: Callable[[TensorDictBase], TensorDictBase] | None = None, n_step: int | None = None
    ) -> TensorDictBase:
        data = to_tensordict(batch, self.device)
        if self._settings["alpha"] is None or batch.probabilities is None:
            del data["priority_weight"]
        elif _WEIGHT not in data:
            data.rename_key_("priority_weight", _WEIGHT)
        if (n_step or self.n_step) == 1:
            del data["steps_to_next_obs"]
        for transform in [lay_out, *self._transforms] if lay_out else self._transforms:
            data = transform(data)
        return data


def _without_false_truncations(data: TensorDictBase) -> TensorDictBase:
    """TorchRL's trainers set `truncated`, but not `done`, in the data that they flatten. No episode ends there."""
    truncated, done = data.get(("next", "truncated"), None), data.get(("next", "done"), None)
    if truncated is None or done is None:
        return data
    return data.copy().set(("next", "truncated"), truncated & done)
