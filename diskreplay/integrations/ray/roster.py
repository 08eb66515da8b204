"""The shards of one buffer: starts them, finds those that were added, and ends them."""

from __future__ import annotations

import os
import reprlib
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import ray

from diskreplay import ArgumentError, FieldError
from diskreplay.integrations.ray.ids import MOST_SHARDS
from diskreplay.integrations.ray.links import NAMESPACE, Link, ShardUnavailableError, find_actor, require_ray
from diskreplay.integrations.ray.shard import Shard

Node = Mapping[str, str] | str | None

_NODE_ID = "ray.io/node-id"
_LOOK_SECONDS = 1.0

# Ray ends an actor once its first handle is dropped, but copies of a buffer may outlive the one that made it.
_started: dict[str, Any] = {}


class Roster:
    """
    Attributes:
        settings: Those of `diskreplay.create`, which all shards share.
        priority: The largest default priority that any shard has told of. Each call passes it on.
    """

    def __init__(self, uid: str, settings: dict[str, Any], timeout: float, places: Iterable[Any] = ()) -> None:
        self.uid, self.settings, self.timeout, self.priority = uid, settings, timeout, 0.0
        self.links = [Link(self, index, path, node) for index, (path, node) in enumerate(places)]
        self._lock, self._looked = threading.RLock(), 0.0

    def actor_name(self, index: int) -> str:
        return f"{self.uid}-{index}"

    def current(self, *, at_once: bool = False) -> list[Link]:
        """Another process may have added a shard. Ray is asked about that once a second, or `at_once`."""
        if at_once or time.monotonic() > self._looked + _LOOK_SECONDS:
            with self._lock:
                while (actor := find_actor(self.actor_name(index := len(self.links)))) is not None:
                    try:
                        place = Link(self, index, "", {}, actor).call("place", patient=at_once).result()
                    except ShardUnavailableError:
                        if at_once:
                            raise
                        break
                    if place is None:  # It is still being made.
                        break
                    self.links = [*self.links, Link(self, index, place[0], place[1], actor)]
                self._looked = time.monotonic()
        return self.links

    def ask_all(self, method: str, *given: Any) -> list[Any]:
        return [reply.result() for reply in [link.call(method, *given) for link in self.current(at_once=True)]]

    def fields(self, proposed: dict[str, Any] | None = None) -> dict[str, Any] | None:
        """Where none were declared, the first that reach the first shard become those of all."""
        if self.settings["fields"] is None and (agreed := self.links[0].call("declare", proposed).result()):
            self.ask_all("declare", agreed)
            self.settings["fields"] = agreed
        fields: dict[str, Any] | None = self.settings["fields"]
        return fields

    def start(self, paths: list[Any], nodes: list[Node], seed: int | None) -> None:
        """Create or resume these shards, all or none."""
        require_ray()
        if len(self.links) + len(paths) > MOST_SHARDS:
            raise ArgumentError(f"a buffer may have at most {MOST_SHARDS:,} shards")
        alive = [node["Labels"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        places = [(_checked_path(path), _labels_of(node, alive)) for path, node in zip(paths, nodes, strict=True)]
        actors: Any = ray.remote(Shard)
        with self._lock, ExitStack() as undo:
            new = []
            for index, (path, node) in enumerate(places, len(self.links)):
                name = self.actor_name(index)
                options = {"name": name, "namespace": NAMESPACE, "label_selector": node, "enable_task_events": False}
                _started[name] = actors.options(num_cpus=0, max_restarts=-1, **options).remote(path, node)
                undo.callback(_kill, name)
                new.append(Link(self, index, path, node, _started[name]))
            seeds = [None if seed is None else seed * MOST_SHARDS + link.index for link in new]
            replies = [link.call("create", self.settings, own) for link, own in zip(new, seeds, strict=True)]
            found = [reply.result() for reply in replies]
            fields = next(filter(None, [self.settings["fields"], *(own for _, own in found)]), None)
            for link, (path, own) in zip(new, found, strict=True):
                link.path = path
                if own not in (None, fields) and self.settings["fields"] is None:
                    raise FieldError(f"{link} has the fields {own}, but another shard has {fields}")
            declared = [reply.result() for reply in [link.call("declare", fields) for link in new]]
            if not self.links:
                self.settings["fields"] = declared[0]  # with those that `add_field` has added
            self.links = [*self.links, *new]
            undo.pop_all()

    def end(self) -> None:
        """Close the stores, and end their actors. A shard that is down loses nothing by that."""
        with ExitStack() as endings:
            for link in self.links:
                endings.callback(_kill, link.name)
            for reply in [link.call("close", patient=False) for link in self.links if ray.is_initialized()]:
                try:
                    reply.result()
                except ShardUnavailableError:
                    continue


def _kill(name: str) -> None:
    actor = _started.pop(name)
    if ray.is_initialized():
        ray.kill(actor)


def _checked_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ArgumentError(f"a shard's path must name a folder, unlike {reprlib.repr(path)}")
    text = os.fsdecode(path)
    return text if text.startswith("~") else os.path.abspath(text)  # An actor has a working directory of its own.


def _labels_of(node: Node, alive: list[dict[str, str]]) -> dict[str, str]:
    if node is None or isinstance(node, str):
        node = {_NODE_ID: ray.get_runtime_context().get_node_id() if node is None else node}
        if not any(has_labels(labels, node) for labels in alive):
            raise ArgumentError(f"no live node has the id {node[_NODE_ID]!r}; for a label, pass a dict")
    if not (isinstance(node, Mapping) and node and all(isinstance(text, str) for text in (*node, *node.values()))):
        raise ArgumentError(f"a node is a node id, or a dict of labels such as {{'disk': 'a'}}, not {node!r}")
    if any(value.startswith(("!", "in(")) for value in node.values()):
        raise ArgumentError(f"a shard stays with one disk, so name its node by plain labels, not by {node}")
    if (count := sum(has_labels(labels, node) for labels in alive)) > 1:
        raise ArgumentError(f"a shard stays with one disk, but {count} nodes have the labels {dict(node)}")
    return dict(node)


def has_labels(labels: Mapping[str, Any], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()
