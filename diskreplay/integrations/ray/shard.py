"""The actor that serves one store. It runs one call at a time, and keeps nothing that its disk cannot give back."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray import cloudpickle

import diskreplay
from diskreplay import Batch, Buffer, Checkpoint, Mass, NotFoundError, StoreBusyError
from diskreplay.integrations.ray import packing
from diskreplay.integrations.ray.gate import Gate, Grant, Traffic, claim
from diskreplay.integrations.ray.ids import Ids
from diskreplay.integrations.ray.receipts import ALIVE_SECONDS, RECEIPT, RECEIPT_FIELD, Delivery, Progress, Receipts

_SETTINGS = ("capacity", "alpha", "epsilon")
# A priority changes in its last digits on its way through a store, and must not grow by going round the shards.
ROUNDING = 1 + 1e-12


class Shard:
    _store: Buffer

    def __init__(self, path: str, node: dict[str, str]) -> None:
        self._path, self._node = path, node
        self._is_open, self._is_member, self._is_closed, self._drawn = False, False, False, 0
        self._restarted = ray.get_runtime_context().was_current_actor_reconstructed

    def call(self, request: bytes) -> bytes:
        answer: bytes = cloudpickle.dumps(self._answer(request))
        return answer

    def _answer(self, request: bytes) -> tuple[Any, Exception | None, float]:
        """Every call and every answer also tells the default priority, so that all shards come to have the largest."""
        if self._is_closed:  # Ray reports this as its own error, so the caller looks whether the actor is still there.
            raise RuntimeError("the shard is shutting down")
        try:
            method, priority, given = pickle.loads(request)
            if self._restarted and not self._is_open and method != "create":
                self._open(diskreplay.open(self._path))  # If this is the wrong disk, no empty store must appear on it.
                self._is_member = True
            if 0 < self._priority() * ROUNDING < priority:
                self._store.default_priority(at_least=priority)
            return getattr(self, method)(*given), None, self._priority()
        except Exception as error:
            return None, error, 0.0

    def create(self, settings: dict[str, Any], seed: int | None) -> tuple[str, dict[str, Any] | None]:
        if not self._is_open:
            self._open(diskreplay.create(self._path, **settings, seed=seed, exist_ok=True))
        return str(self._store.path), self._fields()

    def declare(self, fields: dict[str, Any] | None) -> dict[str, Any] | None:
        """Give the store these fields if it has none yet, and return those that it has."""
        store = self._store
        if fields is not None and store.fields is None:
            settings = {name: getattr(store, name) for name in _SETTINGS}
            diskreplay.create(store.path, fields=fields, **settings, exist_ok=True).close()
        if store.fields is not None:
            store.add_field(RECEIPT, RECEIPT_FIELD, exist_ok=True)
        self._is_member = True
        return self._fields()

    def place(self) -> tuple[str, dict[str, str]] | None:
        return (str(self._store.path), self._node) if self._is_member else None

    def close(self) -> None:
        self._store.close()
        self._claim.close()
        self._is_open, self._is_closed = False, True

    def count(self) -> int:
        return len(self._store)

    def forward(self, method: str, given: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return getattr(self._store, method)(*given, **options)

    def get(self, method: str, given: tuple[Any, ...], options: dict[str, Any]) -> Batch:
        batch = packing.read(getattr(self._store, method), self._store.fields, given, options)
        batch.pop(RECEIPT, None)
        return batch

    def draw(
        self, method: str, given: tuple[int, ...], options: dict[str, Any], condition: dict[str, Any] | None
    ) -> tuple[Batch, Mass | None] | None:
        """The batch, and the mass under this condition. None if the rate limit holds the draw back."""
        if self._gate.room(Gate.DRAWS, self._drawn) <= 0:
            return None
        batch = self.get(method, given, options)
        self._drawn += given[0]
        return batch, None if condition is None else self._store.mass(**condition)

    def deliver(self, delivery: Delivery) -> Progress:
        room = self._gate.room(Gate.ADDS, self._store.ids.stop) if delivery.is_paced else len(delivery.numbers)
        return self._receipts.deliver(delivery, room)

    def find(self, writer: int, numbers: Ids) -> Ids:
        return self._receipts.find(writer, numbers)

    def cut(self, writer: int, envs: list[int] | None) -> None:
        self._receipts.cut(writer, envs)

    def leave(self, writer: int) -> None:
        self._receipts.leave(writer)

    def pace(self, grant: Grant) -> Traffic:
        self._gate.set(grant)
        has_adders = self._gate.has_writers() or self._receipts.live_writers(paced=True) > 0
        return Traffic(self._store.ids.stop, self._drawn, has_adders)

    def checkpoint(self, name: str, files: Mapping[str, bytes]) -> Checkpoint:
        return self._store.checkpoint(name, files=files)

    def delete_checkpoint(self, name: str) -> None:
        with suppress(NotFoundError):  # The call may come a second time.
            self._store.delete_checkpoint(name)

    def read_file(self, checkpoint: str, name: str) -> bytes:
        for found in self._store.checkpoints():
            if found.name == checkpoint:
                return found.files[name].read_bytes()
        raise NotFoundError(f"the checkpoint that held {name!r} has been deleted")

    def check_alone(self) -> None:
        if processes := [process for process in self._store.summary().writers if process != os.getpid()]:
            raise StoreBusyError(f"the processes {processes} have {self._store.path} open to write; close them first")
        if count := self._receipts.live_writers():
            raise StoreBusyError(
                f"{count} handles on other nodes write to {self._store.path}; close them first. One that was killed "
                f"counts for {ALIVE_SECONDS:g} s more"
            )

    def restore(self, name: str | None) -> None:
        """With no name, return to the time before this shard joined."""
        if name is None:
            self._store.clear()
        else:
            self._store.restore(name)
        self._store.cut()  # The writers of those streams are gone.
        self._receipts = Receipts(self._store)

    def _open(self, store: Buffer) -> None:
        try:
            # After a restart, the earlier process may still be storing its last rows.
            self._claim = claim(store.path, wait=self._restarted)
            self._store, self._gate, self._receipts = store, Gate(store.path), Receipts(store)
            self._gate.set(Grant())
        except BaseException:
            store.close()
            raise
        self._is_open = True

    def _fields(self) -> dict[str, Any] | None:
        return {name: field for name, field in (self._store.fields or {}).items() if name != RECEIPT} or None

    def _priority(self) -> float:
        return self._store.default_priority() if self._is_open and self._store.alpha is not None else 0.0
