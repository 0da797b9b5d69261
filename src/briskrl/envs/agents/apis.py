"""PettingZoo's two APIs, each as a list of what some agents are shown after a call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from briskrl.core.errors import InputError, short_repr

_STEP = ("observations", "rewards", "terminations", "truncations", "infos")


class Sight(NamedTuple):
    agent: Any
    observation: Any  # None, if a finished agent was given none
    reward: Any  # since it last acted
    terminated: Any
    truncated: Any
    info: Any


class TurnBased:
    """One agent is shown something at a time. A finished one has a last turn, with no action."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._selected: Any = None

    def reset(self, seed: int) -> list[Sight]:
        self._env.reset(seed=seed)
        return self._look()

    def step(self, actions: dict[Any, Any]) -> list[Sight]:
        self._env.step(actions.get(self._selected))
        return self._look()

    def cut(self, shown: list[Sight]) -> list[Sight]:
        """What every agent is left with, when we end the episode."""
        env = self._env
        return [
            Sight(a, env.observe(a), env._cumulative_rewards[a], env.terminations[a], True, {})
            for a in env.agents
        ]

    def _look(self) -> list[Sight]:
        env = self._env
        if not (agents := env.agents):
            return []
        self._selected = env.agent_selection
        if self._selected not in agents:
            raise InputError(f"`agent_selection` is {self._selected!r}, which is not in `agents`.")
        return [Sight(self._selected, *env.last())]


class Parallel:
    """Every agent that is there acts at once."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def reset(self, seed: int) -> list[Sight]:
        result = self._env.reset(seed=seed)
        observations, infos = _dicts(result, "reset", ("observations", "infos"))
        return [
            Sight(agent, _entry(observations, agent, "observations"), 0, 0, 0, infos.get(agent))
            for agent in self._env.agents
        ]

    def step(self, actions: dict[Any, Any]) -> list[Sight]:
        result = _dicts(self._env.step(dict(actions)), "step", _STEP)
        observations, rewards, terminations, truncations, infos = result
        sights, present = [], dict.fromkeys(self._env.agents)
        for agent in actions:
            reward, terminated, truncated = (_entry(result[k], agent, _STEP[k]) for k in (1, 2, 3))
            seen, info = observations.get(agent), infos.get(agent)
            sights.append(Sight(agent, seen, reward, terminated, truncated, info))
        for agent in present:
            has_left = terminations.get(agent) or truncations.get(agent)
            if agent not in actions and agent in observations and not has_left:
                reward = rewards.get(agent, 0)
                sights.append(Sight(agent, observations[agent], reward, 0, 0, infos.get(agent)))
        for sight in sights:
            if not (sight.agent in present or sight.terminated or sight.truncated):
                raise InputError(
                    f"{sight.agent} has left `agents`, but is neither terminated nor truncated."
                )
        return sights

    def cut(self, shown: list[Sight]) -> list[Sight]:
        return [sight._replace(truncated=True) for sight in shown]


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
