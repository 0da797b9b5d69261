"""Tiny games of several agents, in both of PettingZoo's APIs."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Script(AECEnv):
    """The turns are a, a, b, a, b, and each shows its number. Turn t pays a t and b 10 t.

    Then a's episode ends for real, and b's at a time limit.
    """

    metadata = {"name": "script"}
    possible_agents = ["a", "b"]
    order = "aabab"

    def __init__(self, fault=None):
        self.fault = fault

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.turn, self.agent_selection = ["a", "b"], 0, "a"
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = (dict.fromkeys("ab", False) for _ in "ab")
        self.infos = {"a": {}, "b": {"action_mask": np.zeros(2)} if self.fault == "mask" else {}}

    def observe(self, agent):
        return np.full(2 if self.fault == "shape" else 1, self.turn, np.float32)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            if self.fault != "undying":
                self._was_dead_step(action)
            return
        self.turn += 1
        self._cumulative_rewards[agent] = 0
        self.rewards = {"a": self.turn, "b": np.nan if self.fault == "nan" else 10 * self.turn}
        self._accumulate_rewards()
        if self.turn < len(self.order):
            self.agent_selection = "c" if self.fault == "stranger" else self.order[self.turn]
        elif self.fault == "vanishes":
            self.agents = []
        else:
            self.terminations["a"] = self.truncations["b"] = True


class Relay(ParallelEnv):
    """`early` plays steps 1 and 2. `late` joins after step 1, and plays until the limit of 4.

    Each sees a sign, and gets 1 for naming it: `late` in real numbers, if `unequal`. If
    `contrary`, `late` must name the other sign, which no shared policy can.
    """

    metadata = {"name": "relay"}
    possible_agents = ["early", "late"]

    def __init__(self, unequal=False, contrary=False, fault=None):
        self.unequal, self.contrary, self.fault = unequal, contrary, fault

    def observation_space(self, agent):
        return spaces.Discrete(3 if self.unequal and agent == "late" else 2)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.unequal and agent == "late" else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, ["early"]
        self.signs = {"early": int(self.rng.integers(2))}
        return self.signs if self.fault == "reset" else (self.signs, {"early": {}})

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.t += 1
        rewards = {
            agent: float(
                (np.sum(action) > 0) == self.signs[agent] ^ (self.contrary and agent == "late")
            )
            for agent, action in actions.items()
        }
        present = [*self.agents, *["late"] * (self.t == 1)]
        terminations = {a: a == "early" and self.t == 2 for a in present}
        truncations = dict.fromkeys(present, self.t == 4)
        self.agents = [a for a in present if not (terminations[a] or truncations[a])]
        self.signs = {a: int(self.rng.integers(2)) for a in present}
        if self.fault == "silent":
            terminations = dict.fromkeys(present, False)
        return self.signs, rewards, terminations, truncations, {a: {"t": self.t} for a in present}


class Nim(AECEnv):
    """Take 1 or 2 from a pile of 7. Whoever takes the last wins, which the first player can."""

    metadata = {"name": "nim"}
    possible_agents = ["first", "second"]

    def observation_space(self, agent):
        return spaces.Discrete(8)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.pile, self.agent_selection = self.possible_agents[:], 7, "first"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.pile

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        assert action < self.pile
        self.pile -= 1 + int(action)
        self.agent_selection = other = "second" if agent == "first" else "first"
        self.infos[other] = {"action_mask": np.array([1, 2]) <= self.pile}
        if not self.pile:
            self.rewards, self.terminations = {agent: 1, other: -1}, {agent: True, other: True}
            self._accumulate_rewards()
        return None
