"""The learners of a run: one for each policy. Most runs have one."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from briskrl.algorithms.agent import Agent
from briskrl.core.arrays import Arrays, Doubles, State, together
from briskrl.core.rollout import Rollout


class Team:
    """Each learner's schedules run over its own share of the run's steps."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self.agents = agents
        self.first, *self._others = agents
        self.stores = [agent.store for agent in agents if agent.store]
        self._steps = np.ones(len(agents), np.int64)  # of each; 1 keeps the shares finite
        self._shares = [1 / len(agents)] * len(agents)

    def set_horizon(self, horizon: int) -> None:
        for policy, agent in enumerate(self.agents):
            agent.setup.horizon = round(horizon * self._shares[policy]) or 1

    def start(self, steps: int) -> Callable[[], Doubles] | None:
        """See `Agent.start`. Only the first learns during the rollout, and the others after it."""
        finish = self.first.start(round(steps * self._shares[0]))
        if not (finish and self._others):
            return finish

        def finish_all() -> Doubles:
            rows = [finish()]
            for agent, share in zip(self._others, self._shares[1:], strict=True):
                if own := agent.start(round(steps * share)):
                    rows.append(own())
            return np.concatenate([each for each in rows if len(each)] or rows[:1])

        return finish_all

    def add(self, rollouts: Sequence[Rollout]) -> None:
        """Comes first for every round, even one that is not then learned from."""
        for agent, rollout in zip(self.agents, rollouts, strict=True):
            agent.clip_rewards(rollout)
            if multipliers := agent.setup.multipliers:
                multipliers.add(rollouts[0].episodes, rollout.count() / agent.setup.horizon)
            if agent.store:
                agent.store.add(rollout)
        if self._others:
            self._count(self._steps + [rollout.count() for rollout in rollouts])

    def learn(self, rollouts: Sequence[Rollout], steps: int) -> Doubles:
        if not self._others:
            return self.first.learn(rollouts[0], steps)
        each = zip(self.agents, rollouts, self._shares, strict=True)
        return np.concatenate([agent.learn(r, round(steps * share)) for agent, r, share in each])

    def evaluated(self, reports: Sequence[Mapping[str, float]]) -> None:
        """Takes the `info` of the episodes that its greedy policy has just played."""
        for agent in self.agents:
            if agent.setup.multipliers:
                agent.setup.multipliers.evaluated(reports)

    def parameters(self) -> Arrays:
        if not self._others:
            return self.first.parameters()
        return together(agent.parameters() for agent in self.agents)

    def state(self) -> State:
        others = [agent.state() for agent in self._others]
        team = {"team": {"others": others, "steps": self._steps}} if others else {}
        return self.first.state() | team

    def restore(self, state: State) -> None:
        self.first.restore(state)
        if self._others:
            for agent, own in zip(self._others, state["team"]["others"], strict=True):
                agent.restore(own)
            self._count(state["team"]["steps"])

    def _count(self, steps: np.typing.ArrayLike) -> None:
        self._steps[:] = steps
        self._shares = (self._steps / self._steps.sum()).tolist()
