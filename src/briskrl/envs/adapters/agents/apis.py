"""PettingZoo's two APIs, each as a list of what some agents are shown after a call."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from briskrl.core.errors import InputError, short_repr
from briskrl.envs.results import is_flag, reward_of

_FIX = (
    "In each `step`, set the mover's `_cumulative_rewards` to 0, set all of `rewards`, and then "
    "call `_accumulate_rewards()`."
)
_CHECKS = {
    f"pettingzoo.utils.wrappers.{name}"
    for name in ("order_enforcing", "assert_out_of_bounds", "terminate_illegal")
}
_STEP = ("observations", "rewards", "terminations", "truncations", "infos")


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


class Sight(NamedTuple):
    agent: Any
    observation: Any  # None, if a finished agent was given none
    reward: Any  # since it last acted
    terminated: Any
    truncated: Any
    info: Any


def require_flags(agent: Any, terminated: Any, truncated: Any) -> None:
    for name, flag in (("terminations", terminated), ("truncations", truncated)):
        if not is_flag(flag):
            raise InputError(
                f"`{name}` has {short_repr(flag)} for {agent}, but should have True or False."
            )


class TurnBased:
    """One agent is shown something at a time. A finished one has a last turn, with no action."""

    def __init__(self, env: Any) -> None:
        self._env = self._game = env
        # These wrappers keep none of the game's state, and reading it through them is slow.
        while type(self._game).__module__ in _CHECKS:
            self._game = self._game.env
        self._selected: Any = None
        self.dues = Dues(self._game)

    def reset(self, seed: int) -> list[Sight]:
        self._env.reset(seed=seed)
        self.dues.reset()
        return self._look()

    def step(self, actions: dict[Any, Any]) -> list[Sight]:
        self._env.step(actions.get(self._selected))
        self.dues.add_step(self._selected, has_acted=bool(actions))
        return self._look()

    def cut(self) -> list[Sight]:
        """What the agents that were not just shown something are left with, when we end it."""
        env = self._env
        others = [agent for agent in env.agents if agent != self._selected]
        rewards = {a: self.dues.settle(a, env._cumulative_rewards[a]) for a in others}
        return [
            Sight(a, env.observe(a), r, env.terminations[a], True, {}) for a, r in rewards.items()
        ]

    def _look(self) -> list[Sight]:
        env, game = self._env, self._game
        if not (agents := game.agents):
            return []
        self._selected = agent = game.agent_selection
        if agent not in agents:
            raise InputError(f"`agent_selection` is {agent!r}, which is not in `agents`.")
        if game is env:
            observation, reward, *rest = env.last()
        else:  # as the wrappers' `last` does
            observation, reward = env.observe(agent), game._cumulative_rewards[agent]
            rest = [game.terminations[agent], game.truncations[agent], game.infos[agent]]
        sight = Sight(agent, observation, self.dues.settle(agent, reward), *rest)
        if sight.terminated is not False or sight.truncated is not False:
            require_flags(agent, sight.terminated, sight.truncated)
        return [sight]


class Parallel:
    """Every agent that is there acts at once. The game goes on for as long as `agents` has any.

    One that finishes and stays in `agents` starts a new trajectory. An agent is shown one thing
    at a time, so the endings come first, and the rest is `held` for a step with no actions.
    """

    def __init__(self, env: Any) -> None:
        self.held: list[Sight] = []
        self._env = env
        # Whether it empties `agents` at the end. If not, a game ends when all are terminated.
        self._empties_agents: bool | None = None
        self._is_in_doubt = False  # all were terminated, and the next step will show which it is

    def reset(self, seed: int) -> list[Sight]:
        self.held, self._is_in_doubt = [], False
        result = self._env.reset(seed=seed)
        observations, infos = _dicts(result, "reset", ("observations", "infos"))
        return [
            Sight(agent, _entry(observations, agent, "observations"), 0, 0, 0, infos.get(agent))
            for agent in self._env.agents
        ]

    def step(self, actions: dict[Any, Any]) -> list[Sight]:
        if self.held:
            sights, self.held = self.held, []
            return sights
        sights = self._step_in_doubt(actions) if self._is_in_doubt else self._step(actions)
        ended = [sight for sight in sights if sight.terminated or sight.truncated]
        if not ended:
            return sights
        if not (present := set(self._env.agents)):
            self._empties_agents = True
        if not (staying := [sight for sight in ended if sight.agent in present]):
            return sights
        if len(ended) == len(sights) and not self._empties_agents:
            if self._empties_agents is False or any(sight.truncated for sight in staying):
                return sights
            self._is_in_doubt = True
        self.held = [sight for sight in sights if not (sight.terminated or sight.truncated)]
        self.held += [sight._replace(reward=0, terminated=0, truncated=0) for sight in staying]
        return ended

    def cut(self) -> list[Sight]:
        held, self.held = self.held, []
        return [sight._replace(truncated=True) for sight in held]

    def _step_in_doubt(self, actions: dict[Any, Any]) -> list[Sight]:
        """A game that is over stays over, or fails. Such a step earns nothing."""
        self._is_in_doubt, sights = False, []
        with suppress(Exception):
            sights = self._step(actions)
        goes_on = not all(sight.terminated for sight in sights)
        self._empties_agents = goes_on or bool(sights and not self._env.agents)
        if self._empties_agents:
            return sights
        return [Sight(agent, None, 0, True, False, None) for agent in actions]

    def _step(self, actions: dict[Any, Any]) -> list[Sight]:
        result = _dicts(self._env.step(dict(actions)), "step", _STEP)
        observations, rewards, terminations, truncations, infos = result
        sights, present = [], dict.fromkeys(self._env.agents)
        for agent in actions:
            reward, terminated, truncated = (_entry(result[k], agent, _STEP[k]) for k in (1, 2, 3))
            require_flags(agent, terminated, truncated)
            seen, info = observations.get(agent), infos.get(agent)
            sights.append(Sight(agent, seen, reward, terminated, truncated, info))
        for agent in present:
            if agent in actions or agent not in observations:
                continue
            require_flags(agent, *(ends := (terminations.get(agent), truncations.get(agent))))
            if not any(ends):
                reward = rewards.get(agent, 0)
                sights.append(Sight(agent, observations[agent], reward, 0, 0, infos.get(agent)))
        for sight in sights:
            if not (sight.agent in present or sight.terminated or sight.truncated):
                raise InputError(
                    f"{sight.agent} has left `agents`, but is neither terminated nor truncated."
                )
        return sights


def _dicts(result: Any, method: str, names: tuple[str, ...]) -> Any:
    is_whole = isinstance(result, tuple | list) and len(result) == len(names)
    if not (is_whole and all(isinstance(part, Mapping) for part in result)):
        raise InputError(
            f"`{method}` returned {short_repr(result)}, and not ({', '.join(names)}), each a dict "
            "by agent."
        )
    return result


def _entry(values: Mapping[Any, Any], agent: Any, name: str) -> Any:
    try:
        return values[agent]
    except KeyError:
        raise InputError(f"`{name}` has nothing for {agent}, who is playing.") from None
