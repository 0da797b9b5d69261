"""Random play, from which every trial of an environment takes its steps."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Bools
from briskrl.core.errors import FAULTS, InputError, raised
from briskrl.core.protocols import Environment
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec, PolicySpec

_FIRST = np.zeros(1, np.int64)
_OLD_API = ("values to unpack", "cannot unpack", "unexpected keyword argument 'seed'")


class Move(NamedTuple):
    """A step or, where `episode_step` is 0, a reset."""

    episode_step: int
    action: list[float]
    reward: float
    terminal: bool
    last: bool
    observation: list[Array]  # its parts, which the next move overwrites


def random_action(spec: ActionSpec, mask: Bools, rng: np.random.Generator) -> list[float]:
    numbers = list(rng.uniform(-1, 1, spec.continuous)) if spec.continuous else []
    if not spec.choices:
        return numbers
    scores = np.split(rng.random(len(mask)) + mask, np.cumsum(spec.choices)[:-1])
    return [float(group.argmax()) for group in scores] + numbers


def _is_old_api(error: BaseException) -> bool:
    # The same words from the user's own lines are a bug of another kind.
    module = list(traceback.walk_tb(error.__traceback__))[-1][0].f_globals.get("__name__", "")
    is_ours = module.startswith(("briskrl.", "gymnasium."))
    return is_ours and any(sign in str(error) for sign in _OLD_API)


class RandomPlay:
    def __init__(
        self, env: Environment, spec: PolicySpec, longest: int | None = None, action_seed: int = 0
    ) -> None:
        """An episode is cut after `longest` steps, or where it allows no action."""
        self.episode_step = 0
        self._env, self._actions, self._longest = env, spec.actions, longest
        self._rng = np.random.default_rng(action_seed)
        self._rollout = Rollout.empty(spec, length=0, width=1)
        self._observation = [stored[-1, 0] for stored in self._rollout.observations]
        self._is_over = True
        self._choices = 0

    @property
    def mask(self) -> Bools:
        """Of the latest move."""
        return self._rollout.mask[0, 0, :]

    def choose(self, hold: int = 1) -> list[float]:
        """Makes the same choice `hold` times running, for as long as it is legal."""
        rng = self._rng if hold == 1 else np.random.default_rng(self._choices // hold)
        self._choices += 1
        return random_action(self._actions, self._rollout.mask[0, 0], rng)

    def move(self, action: list[float]) -> Move:
        """Takes the action or, if the episode is over, resets."""
        reward, terminal, last, mask = 0.0, False, False, self._rollout.mask
        self.episode_step = 0 if self._is_over else self.episode_step + 1
        if self._is_over:
            self._env.reset()
        else:
            reward, terminal, last = self._env.step(action)
        mask.fill(True)
        self._env.show(self._rollout, 0, 0)
        self._rollout.mask_padding(_FIRST)
        is_stuck = bool(mask.size) and not mask[0, 0, 0] and not mask.any()
        self._is_over = last or is_stuck or self.episode_step == self._longest
        return Move(self.episode_step, action, reward, terminal, self._is_over, self._observation)

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Gives a fault within the block the environment's name, and the step."""
        try:
            yield
        except FAULTS as error:
            where = f"{name}, at step {self.episode_step} of a trial of random play"
            if isinstance(error, InputError):
                raise InputError(f"{where}: {error}") from error
            if _is_old_api(error):
                raise InputError(
                    f"{name} seems to follow the old Gym API: {error}. `reset(seed=...)` must "
                    "return (observation, info), and `step` (observation, reward, terminated, "
                    "truncated, info). `briskrl check` lists what to fix."
                ) from error
            raise raised(where, error) from error

    def __iter__(self) -> Iterator[Move]:
        while True:
            yield self.move(self.choose())
