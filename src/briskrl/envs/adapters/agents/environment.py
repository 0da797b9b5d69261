"""An environment with several agents, as an actor drives it: a stream of turns."""

import zlib
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from briskrl.core.arrays import Arrays, Bools, State
from briskrl.core.errors import InputError, RunError, unknown
from briskrl.core.protocols import Baseline, Call
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import draw_seed
from briskrl.core.specs import COSTS, CRITIC_INPUTS
from briskrl.envs.adapters.agents.agent_map import AgentMap
from briskrl.envs.adapters.agents.apis import Parallel, Sight, TurnBased
from briskrl.envs.checks.random_play import random_action
from briskrl.envs.families import is_turn_based
from briskrl.envs.results import NOTHING_SUMMED, Summed, info_numbers, reward_of
from briskrl.envs.spaces.codecs import Codec
from briskrl.envs.spaces.critic_inputs import STATE
from briskrl.envs.spaces.sets import mask_padding
from briskrl.system import replay_budget
from briskrl.system.watchdog import watched


class Turn(NamedTuple):
    """The next row of one agent's trajectory. Unless it is `last`, the agent must now act."""

    agent: int
    reward: float  # since it last acted; 0 on its first turn
    terminal: bool
    last: bool
    observation: Any
    info: Any
    numbers: Sequence[float] = ()  # those of `info` that are summed


class MultiAgentEnv:
    """Use each turn before the next call, since the environment may reuse its arrays."""

    def __init__(self, env: Any, agent_map: AgentMap, summed: Summed = NOTHING_SUMMED) -> None:
        self.agent_map, self._summed = agent_map, summed
        self.is_turn_based = is_turn_based(env)
        self.is_over = True
        self.length = 0  # steps in which any agent acted
        self.returns: dict[int, float] = {}  # of the agents that have appeared
        self._env = env
        self._api = TurnBased(env) if self.is_turn_based else Parallel(env)
        self._ids = list(env.possible_agents)
        self._numbers = {agent: number for number, agent in enumerate(self._ids)}
        codecs = [Codec(interface) for interface in agent_map.interfaces]
        self._codecs = [codecs[policy] for policy in agent_map.policies]
        self._trail: list[float] = []  # the actions of the episode, and how many steps took them
        self._steps = self._episode_seed = 0
        self._shown: list[Turn] = []
        self._live: dict[int, Any] = {}  # each with its latest observation
        self._finished: set[int] = set()
        self._infos: dict[str, Any] = {}
        self._sums = np.zeros(len(summed.keys))  # over all the agents
        self._state: Any = None  # the game's global one, once it is asked for after a step
        self._rule: Baseline | None = None
        self.seed(0)

    @property
    def breach(self) -> str | None:
        """Of PettingZoo's contract, if play has met one that it could work around."""
        return self._api.dues.breach if isinstance(self._api, TurnBased) else None

    def seed(self, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)

    @watched
    def reset(self) -> list[Turn]:
        return self._begin(draw_seed(self._seeds))

    def _begin(self, seed: int) -> list[Turn]:
        self.length, self.returns, self._infos = 0, {}, {}
        self._live, self._finished = {}, set()
        self._episode_seed, self._trail, self._steps = seed, [], 0
        self._sums[:] = 0
        if self._rule:
            for agent in range(len(self._ids)):
                self._rule.reset(agent)
        turns = self._turns(self._api.reset(seed))
        if self.is_over:
            raise InputError("`agents` is empty after `reset`.")
        return turns

    @watched
    def step(self, actions: dict[int, list[float]]) -> list[Turn]:
        """Takes an action for each of the latest turns that was not `last`. There may be none."""
        own = {self._ids[a]: self._codecs[a].action(numbers) for a, numbers in actions.items()}
        if self._rule:
            own = {self._ids[a]: self._rule.act(a, self._live[a]) for a in actions}
        sights = self._api.step(own)
        self.length, self._steps = self.length + bool(actions), self._steps + 1
        for agent in sorted(actions) if len(self._trail) < replay_budget.LONGEST_TRAIL else ():
            self._trail += actions[agent]
        return self._turns(sights)

    @watched
    def cut(self) -> list[Turn]:
        """Ends the episode after a step. Returns the last turns of those that it showed nothing."""
        sights = (s for s in self._api.cut() if self._numbers.get(s.agent) not in self._finished)
        turns = [turn for sight in sights if (turn := self._turn(sight))]
        self.is_over, self._shown = True, []
        return turns

    @property
    def to_act(self) -> set[int]:
        return {turn.agent for turn in self._shown if not turn.last}

    def show(self, turn: Turn, rollout: Rollout, row: int, column: int) -> None:
        try:
            codec = self._codecs[turn.agent]
            codec.write(turn.observation, rollout.observations, rollout.history + row, column)
            self._write_mask(turn, rollout.mask[row, column])
            if rollout.columns:
                self._show_columns(turn, rollout.columns, row, column)
        except InputError as error:
            raise InputError(f"for {self.agent_map.names[turn.agent]}, {error}") from None

    def _show_columns(self, turn: Turn, columns: Arrays, row: int, column: int) -> None:
        if COSTS in columns:
            columns[COSTS][row, column] = turn.numbers[: self._summed.costs] or 0
        if (critic := self._codecs[turn.agent].critic) and CRITIC_INPUTS in columns:
            shown = turn.observation
            if self.agent_map.interfaces[self.agent_map.policies[turn.agent]].has_state:
                self._state = self._env.state() if self._state is None else self._state
                shown = {**(shown if isinstance(shown, Mapping) else {}), STATE: self._state}
            critic.write(shown, columns[CRITIC_INPUTS], row, column)

    def follow(self, baseline: Baseline) -> None:
        """From now on every agent takes the baseline's actions, whichever it is given."""
        self._rule = baseline

    def random_action(self, turn: Turn, rng: np.random.Generator) -> list[float]:
        actions = self._codecs[turn.agent].actions
        self._write_mask(turn, mask := np.empty(sum(actions.choices), bool))
        if pointed := self._codecs[turn.agent].interface.pointed:
            mask_padding(pointed, turn.observation, mask)
        return random_action(actions, mask, rng)

    def score(self, agents: Any = None) -> float:
        """The mean return of those agents, or of all, as far as they have appeared."""
        returns = [r for agent, r in self.returns.items() if agents is None or agent in agents]
        return fmean(returns or [0.0])

    def report(self) -> dict[str, float]:
        """The agents' mean of each sum, each one's return, and the numbers in its latest `info`."""
        names = self.agent_map.names
        returns = {f"Return/{names[agent]}": self.returns[agent] for agent in sorted(self.returns)}
        sums = self._summed.report((self._sums / max(len(returns), 1)).tolist())
        return sums | returns | dict(info_numbers(self._infos))

    @watched
    def call(self, call: Call) -> Any:
        name, args, kwargs = call
        for holder in (self._env, self._env.unwrapped):
            if hasattr(holder, name):
                found = getattr(holder, name)
                return found(*args, **kwargs) if callable(found) else found
        raise unknown("method", name, (key for key in dir(self._env.unwrapped) if key[0] != "_"))

    def close(self) -> None:
        self._env.close()

    def state(self) -> State:
        """An episode's seed and actions are enough to play it again."""
        state = {"seeds": self._seeds.bit_generator.state, "is_over": self.is_over}
        return state | {
            "episode_seed": self._episode_seed,
            "steps": self._steps,
            "actions": np.array(self._trail, np.float64),
            "checksum": self._checksum(),
        }

    def restore(self, state: State) -> None:
        self._seeds.bit_generator.state, self.is_over, self._shown = state["seeds"], True, []
        if state["is_over"]:
            return
        self._begin(state["episode_seed"])
        numbers = iter(state["actions"].tolist())
        for _ in replay_budget.paced(range(state["steps"]), state["actions"].size):
            sizes = {agent: self._codecs[agent].actions.size for agent in sorted(self.to_act)}
            self.step({agent: [*islice(numbers, size)] for agent, size in sizes.items()})
        if self.is_over or self._checksum() != state["checksum"]:
            raise RunError("the episode's seed and actions did not lead to the same observations.")

    def _checksum(self) -> int:
        shown = [self._codecs[turn.agent].checksum(turn.observation) for turn in self._shown]
        return zlib.crc32(repr([shown, sorted(self.returns.items())]).encode())

    def _turns(self, sights: list[Sight]) -> list[Turn]:
        self._state = None
        self._shown = turns = [turn for sight in sights if (turn := self._turn(sight))]
        api = self._api
        self.is_over = not (self._live or api.held if isinstance(api, Parallel) else sights)
        if self.is_over and self._live:
            raise InputError(
                f"`agents` is empty, but {self._ids[next(iter(self._live))]} never had a last "
                "turn. Mark it as terminated, and let `_was_dead_step` remove it."
            )
        return turns

    def _turn(self, sight: Sight) -> Turn | None:
        """An agent that leaves before it has acted has a return, and no trajectory."""
        name, observation, given, terminated, truncated, info = sight
        if (agent := self._numbers.get(name)) is None:
            raise InputError(f"{name!r} is playing, but is not in `possible_agents`.")
        try:
            reward = reward_of(given)
        except InputError as error:
            raise InputError(f"for {name}, {error}") from None
        self.returns[agent] = self.returns.get(agent, 0.0) + reward
        if info and isinstance(info, Mapping):
            self._infos[str(name)] = info
        was_live, numbers = agent in self._live, []
        if was_live and self._summed.keys:
            numbers = self._summed.read(info)
            self._sums += numbers
        if not (terminated or truncated):
            self._live[agent] = observation
            self._finished.discard(agent)
            return Turn(
                agent, reward if was_live else 0.0, False, False, observation, info, numbers
            )
        if agent in self._finished:
            raise InputError(
                f"{name} has finished, and is still given turns. When `step` gets None for it, "
                "call `_was_dead_step`."
            )
        self._finished.add(agent)
        if not was_live:
            return None
        before = self._live.pop(agent)
        final = before if observation is None else observation
        return Turn(agent, reward, bool(terminated), True, final, info, numbers)

    def _write_mask(self, turn: Turn, row: Bools) -> None:
        codec, mask = self._codecs[turn.agent], None
        if codec.has_mask:
            mask = turn.observation["action_mask"]
        elif isinstance(turn.info, Mapping):
            mask = turn.info.get("action_mask")
        if mask is None or turn.terminal or not row.size:
            row[:] = True
            return
        codec.masks.write(mask, row)
        if not np.count_nonzero(row):
            if not turn.last:
                raise InputError("the action mask allows no action, but it is this agent's turn.")
            row[:] = True  # off turn, a mask may be all zeros
