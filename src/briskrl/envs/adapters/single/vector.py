"""Environments of one agent, stepped one after another: Gymnasium's, Atari games and Doom."""

from collections.abc import Mapping, Sequence
from typing import Any

from briskrl.core.arrays import State
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import Call, Environment
from briskrl.core.rollout import Episode
from briskrl.envs.results import RAW_SCORE
from briskrl.envs.trajectory_writer import TrajectoryWriter
from briskrl.envs.vector import place
from briskrl.system.watchdog import LOCATORS


class SeparateEnvs:
    """An environment whose episode has ended takes a row to reset, so all keep in lockstep."""

    is_lockstep, step_cost = True, 1.0

    def __init__(self, envs: Mapping[int, Environment]) -> None:
        self.instances, self.games = list(envs), len(envs)
        self.names = [[str(number) for number in envs]]
        self.finished: list[Episode] = []
        self.lengths = [0] * len(envs)
        self._envs = list(enumerate(envs.values()))
        self._returns = [0.0] * len(envs)
        self._is_over = [False] * len(envs)
        self._episodes: range | None = None

    def attach(self, writers: Sequence[TrajectoryWriter]) -> None:
        (self._writer,) = writers

    def reset(self, instance: int, seed: int, episodes: range | None = None) -> None:
        (_, env), self._episodes = self._envs[instance], episodes
        self.lengths[instance], self._returns[instance], self._is_over[instance] = 0, 0.0, False
        try:
            env.seed(seed)
            env.reset()
            env.show(self._writer.rollout, 0, instance)
        except FAULTS as error:
            first = f"environment {self.instances[instance]}, at its first reset"
            raise raised(self.place(instance) if episodes else first, error) from error

    def open(self) -> None:
        rollout = self._writer.rollout
        # A memoryview takes a number three times as fast as an array does.
        arrays = rollout.action, rollout.reward.data, rollout.episode_step.data
        lists = self.lengths, self._returns, self._is_over, self._envs
        self._at_hand: tuple[Any, ...] = self._writer, rollout, *arrays, *lists

    def step(self) -> bool:
        """Every line here is paid for each step."""
        writer, rollout, action, rewards, steps, lengths, returns, is_over, envs = self._at_hand
        if (row := writer.row) == rollout.length:
            return False
        actions = action[row].tolist()
        writer.row = row = row + 1
        for b, env in envs:
            try:
                if is_over[b]:
                    is_over[b], reward, length, last = False, 0.0, 0, False
                    rollout.memory[row, b] = 0
                    env.reset()
                else:
                    lengths[b] = length = lengths[b] + 1
                    reward, terminal, last = env.step(actions[b])
                    returns[b] += reward
                    if terminal:
                        rollout.terminal[row, b] = True
                env.show(rollout, row, b)
                rewards[row, b], steps[row, b] = reward, length
                if last:
                    self._finish(b, is_cut=False)
            except FAULTS as error:
                raise raised(self.place(b), error) from error
        return True

    def cut(self, games: Sequence[int]) -> None:
        for game in games:
            self._finish(game, is_cut=True)

    def _finish(self, b: int, is_cut: bool) -> None:
        row, earned, report = self._writer.row, self._returns[b], self._envs[b][1].report()
        score = report.pop(RAW_SCORE, earned)
        self.finished.append(Episode(row, b, self.lengths[b], score, earned, report, is_cut))
        self._writer.rollout.last[row, b] = self._is_over[b] = True
        self.lengths[b], self._returns[b] = 0, 0.0

    def place(self, instance: int) -> str:
        return place(self.instances[instance], self.lengths[instance], self._episodes)

    def state(self, instance: int) -> State:
        return {"environment": self._envs[instance][1].state(), "score": self._returns[instance]}

    def restore(self, instance: int, state: State) -> None:
        saved, tail = state["environment"], self._writer.rollout
        # Formats 1 and 2 blanked frames in a wrapper, whose state held the environment's.
        self._envs[instance][1].restore(saved["inner"] if "is_blank" in saved else saved)
        self._is_over[instance] = is_over = bool(tail.last[0, instance])
        self.lengths[instance] = 0 if is_over else int(tail.episode_step[0, instance])
        self._returns[instance] = 0.0 if is_over else float(state["score"])

    def call(self, instance: int, call: Call) -> list[Any]:
        return [self._envs[instance][1].call(call)]


# Noting which environment is being stepped would slow every step.
LOCATORS[SeparateEnvs.step.__code__] = lambda names: names["self"].place(names["b"])
