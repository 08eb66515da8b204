"""Gymnasium spaces as fields, and as the JSON that exporters read."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from diskreplay import Field, FieldError
from diskreplay.integrations._values import codec_for, is_image

Space: TypeAlias = spaces.Space[Any]

REWARD = Field((), "float32", role="reward")

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_USUAL_STACK = 4


def fields_of(space: Space, role: str = "step", stack_size: int | None = None) -> Any:
    """A field, or nested fields. Without a `stack_size`, an observed image of four channels is taken for a stack."""
    if isinstance(space, spaces.Dict):
        return {name: fields_of(member, role, stack_size) for name, member in space.items()}
    if isinstance(space, spaces.Tuple):
        return {str(index): fields_of(member, role, stack_size) for index, member in enumerate(space.spaces)}
    if isinstance(space, spaces.Text):
        return Field((), str, role=role)
    if not isinstance(space, _ARRAY_SPACES):
        raise _unsupported(space)
    shape = space.shape or ()
    stack_axis = _stack_axis(shape, stack_size) if role == "observation" else None
    return Field(shape, space.dtype, role=role, stack_axis=stack_axis, codec=codec_for(shape))


def _stack_axis(shape: tuple[int, ...], stack_size: int | None) -> int | None:
    """A wrong guess changes no value: a stack that is no shift of the last one is stored whole."""
    if stack_size is None and is_image(shape):
        stack_size = _USUAL_STACK
    if not shape or stack_size == 1:
        return None
    return 0 if shape[0] == stack_size else -1 if shape[-1] == stack_size else None


def describe_spaces(observation_space: Space, action_space: Space) -> dict[str, Any]:
    return {"observation_space": _describe(observation_space), "action_space": _describe(action_space)}


def _describe(space: Space) -> dict[str, Any]:
    """Minari's layout, except that a bound which is the same everywhere is one number."""
    dtype = str(space.dtype)
    match space:
        case spaces.Box():
            low, high = _bound(space.low), _bound(space.high)
            return {"type": "Box", "dtype": dtype, "shape": list(space.shape), "low": low, "high": high}
        case spaces.Discrete():
            return {"type": "Discrete", "dtype": dtype, "start": int(space.start), "n": int(space.n)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "dtype": dtype, "nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            lengths = {"max_length": space.max_length, "min_length": space.min_length}
            return {"type": "Text", **lengths, "charset": space.characters}
        case spaces.Dict():
            return {"type": "Dict", "subspaces": {name: _describe(member) for name, member in space.items()}}
        case spaces.Tuple():
            return {"type": "Tuple", "subspaces": [_describe(member) for member in space.spaces]}
    raise _unsupported(space)


def _bound(bound: NDArray[Any]) -> Any:
    return bound.item(0) if bound.size and (bound == bound.item(0)).all() else bound.tolist()


def _unsupported(space: Space) -> FieldError:
    return FieldError(
        f"{space} is not a Box, Discrete, MultiDiscrete, MultiBinary, Text, Dict or Tuple; declare its field yourself"
    )
