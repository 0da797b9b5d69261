"""Holds what `last()` pays an agent in a game of turns against the sum of its `rewards`."""

import math
from typing import Any

from briskrl.core.errors import InputError
from briskrl.envs.results import reward_of

_FIX = (
    "In each `step`, set the mover's `_cumulative_rewards` to 0, set all of `rewards`, and then "
    "call `_accumulate_rewards()`."
)


def _are_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-4)


class Dues:
    """PettingZoo has an environment keep both accounts, and its `api_test` holds them equal."""

    def __init__(self, env: Any) -> None:
        self.breach: str | None = None  # the first disagreement that could be worked around
        self._env = env
        self._uses_rewards = False
        self._has_had_last_turn = False
        self._owed: dict[Any, float] = {}  # since each agent's last turn
        self._shown: dict[Any, float] = {}  # by `last()`, on its current turn
        self._shown_before: dict[Any, float] = {}

    def reset(self) -> None:
        self._owed, self._shown, self._shown_before = {}, {}, {}
        self._has_had_last_turn = False
        self._add(getattr(self._env, "_cumulative_rewards", {}))

    def add_step(self, mover: Any, has_acted: bool) -> None:
        self._owed[mover], self._shown_before[mover] = 0.0, self._shown.get(mover, 0.0)
        if has_acted:
            self._uses_rewards |= self._add(getattr(self._env, "rewards", {}))
        else:  # a finished agent's turn may leave `rewards` as they were
            self._has_had_last_turn = True

    def settle(self, agent: Any, given: Any) -> float:
        """Its reward since its last turn, where `last()` says that this is `given`."""
        self._shown[agent] = shown = _number(agent, given)
        owed = self._owed.get(agent, 0.0)
        if shown == owed or not self._uses_rewards:
            return shown
        fault = (
            f"`last()` gives {agent} a reward of {shown:g}, which disagrees with the sum of "
            f"`rewards` since its last turn, {owed:g}. {_FIX}"
        )
        before = self._shown_before.get(agent, 0.0)
        if abs(shown - before - owed) < abs(shown - owed) and _are_close(shown, before + owed):
            self.breach = self.breach or fault  # it was never cleared, so `rewards` are right
            return owed
        # A wrapper may change what `last()` gives, and leave both accounts as they are.
        kept = _number(agent, self._env._cumulative_rewards[agent])
        if _are_close(kept, owed) or self._has_had_last_turn:
            return shown
        raise InputError(fault)

    def _add(self, rewards: Any) -> bool:
        """Returns whether any is other than 0."""
        has_paid = False
        for agent, given in rewards.items():
            if (type(given) not in (int, float) or given) and (reward := _number(agent, given)):
                self._owed[agent], has_paid = self._owed.get(agent, 0.0) + reward, True
        return has_paid


def _number(agent: Any, reward: Any) -> float:
    try:
        return reward_of(reward)
    except InputError as error:
        raise InputError(f"for {agent}, {error}") from None
