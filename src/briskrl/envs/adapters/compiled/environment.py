"""One copy of a compiled environment, as Gymnasium's API has it."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from briskrl.core.arrays import Array
from briskrl.core.errors import InputError, short_repr, unknown
from briskrl.core.trees import Path, path_name
from briskrl.envs.adapters.compiled import slots
from briskrl.envs.adapters.compiled.generator import address_of_bits
from briskrl.envs.adapters.compiled.program import Program, located, run

MASK = "action_mask"


class Definition(NamedTuple):
    """The arguments of `briskrl.compiled_env`."""

    reset: Callable[..., Any]
    step: Callable[..., Any]
    state: Any
    observation_space: slots.Space
    action_space: slots.Space
    max_episode_steps: int | None
    info: Sequence[str]


class CompiledEnv(gymnasium.Env[Any, Any]):
    """`state` is what the two functions see, and may be read or written between steps."""

    def __init__(self, definition: Definition) -> None:
        reset, step, state, seen, moves, limit, info = self.definition = definition
        if limit is not None and not (isinstance(limit, int | np.integer) and limit > 0):
            raise InputError(f"max_episode_steps must be a whole number above 0, not {limit!r}.")
        self.slot = slots.copies_of(slots.first_slot(state, seen, moves), 1)
        self.observation_space, self.action_space = copy.deepcopy((seen, moves))
        self.max_episode_steps, self._steps = limit, 0
        self.info = _info_fields(self.slot["state"], [info] if isinstance(info, str) else info)
        self.program = Program.of(reset, step, self.slot.dtype)
        self._address, self._bound, self._bits = self.slot.ctypes.data, object(), 0
        self._reward, self._terminated = self.slot["reward"], self.slot["terminated"]
        self._takers = list(_takers(self.slot, moves))
        self._observation = functools.partial(slots.observation_in, self.slot, seen)
        if isinstance(seen, spaces.Box) and seen.shape:  # the usual case, at a tenth of the cost
            self._observation = self.slot["observation"][0].copy

    @property
    def state(self) -> Any:
        return self.slot["state"][0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._run(self.program.reset)
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        for take in self._takers:
            take(action)
        self._run(self.program.step)
        self._steps += 1
        is_cut = self._steps >= (self.max_episode_steps or np.inf)
        ends = self._terminated.item(), bool(is_cut)
        return self._observation(), self._reward.item(), *ends, self._info()

    def _run(self, function: int) -> None:
        if self._np_random is not self._bound:
            self._bound, self._bits = self.np_random, address_of_bits(self.np_random.bit_generator)
        try:
            run(function, self._address, self._bits)
        except Exception as error:
            raise located(error) from None

    def _info(self) -> dict[str, Any]:
        return {k: x[0].copy() if k == MASK else x.item() for k, x in self.info.items()}

    def __getstate__(self) -> tuple[Definition, Array, dict[str, Any]]:
        """Its views and addresses hold only for this object, so a copy is built afresh."""
        kept = ("_steps", "_np_random", "_np_random_seed", "spec", "max_episode_steps")
        return self.definition, self.slot, {name: getattr(self, name) for name in kept}

    def __setstate__(self, saved: tuple[Definition, Array, dict[str, Any]]) -> None:
        CompiledEnv.__init__(self, saved[0])
        self.slot[:] = saved[1]
        vars(self).update(saved[2])


def _info_fields(state: Array, names: Sequence[str]) -> dict[str, Array]:
    for name in names:
        if name not in (state.dtype.names or ()):
            raise unknown("field of the state for `info`", str(name), state.dtype.names or ())
        if state[name].dtype.names or (state[name].size != 1 and name != MASK):
            raise InputError(f"`info` names {name}, which is not one number, or the {MASK}.")
    return {name: state[name] for name in names}


def _takers(slot: Array, space: Any, path: Path = ()) -> Iterator[Callable[[Any], None]]:
    """For each leaf of the action: a function that puts it into the slot, within its space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in slots.parts_of(space):
            yield from _takers(slot, inner, (*path, key))
        return
    own, name = slots.field(slot, "action", *path), path_name("action", path)
    is_box = isinstance(space, spaces.Box)
    choices = range(space.start, space.start + space.n) if type(space) is spaces.Discrete else ()

    def take(action: Any) -> None:
        value = functools.reduce(operator.getitem, path, action)
        if is_box and np.shape(value) == space.shape:
            own[0] = np.minimum(np.maximum(value, space.low), space.high)
        elif (type(value) in (int, np.int64) and int(value) in choices) or value in space:
            own[0] = value
        else:
            raise ValueError(f"{name} is {short_repr(value)}, which is not in {space}.")

    yield take
