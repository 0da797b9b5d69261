"""The actor: plays some of a run's environments, and fills rollouts."""

import math
from contextlib import ExitStack
from time import perf_counter
from types import FrameType
from typing import Any

import numpy as np

from briskrl.acting.orders import Report, call_each, progress_of, slot_shapes
from briskrl.acting.selector import ActionSelector
from briskrl.core import replay_budget
from briskrl.core.arrays import Arrays, Bools, Shapes, State
from briskrl.core.errors import FAULTS, Hung, place, raised
from briskrl.core.protocols import ActorPostprocess, Environment
from briskrl.core.rollout import Episode, Rollout, Slots, require_sound
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.results import RAW_SCORE
from briskrl.envs.task import EnvSettings


class Actor:
    """Each environment has random streams of its own, so it plays the same under any actor."""

    def __init__(
        self,
        envs: dict[int, Environment],
        selector: ActionSelector,
        settings: EnvSettings,
        seed: int,
        postprocess: ActorPostprocess | None = None,
    ) -> None:
        """`envs` is keyed by consecutive numbers, counted over the whole run."""
        self._envs = list(envs.values())
        self._first = min(envs)
        self._spec = spec = selector.spec
        self._settings = settings
        self._selector = selector
        self._postprocess = postprocess
        self._slots = Slots(spec)
        self._noise: dict[int, np.random.Generator] = {}
        self._scores = [0.0] * len(envs)
        self._shaped = [0.0] * len(envs)
        self._tail = Rollout.empty(spec, 0, len(envs))  # row 0 of the next rollout
        for column in range(len(envs)):
            self._start(column, seed)

    def _start(self, column: int, seed: int) -> None:
        env, number = self._envs[column], self._first + column
        self._noise[column] = generator(seed, "actions", number)
        self._scores[column] = self._shaped[column] = 0.0
        for name, array in self._tail.arrays.items():
            array[:, column] = name == "mask"
        try:
            env.seed(draw_seed(generator(seed, "environment", number)))
            env.reset()
            env.show(self._tail, 0, column)
        except FAULTS as error:
            raise raised(f"environment {number}, at its first reset", error) from error

    def shapes(self) -> Shapes:
        return slot_shapes(self._selector, self._postprocess)

    def work(self, arrays: Arrays) -> Report:
        started = perf_counter()
        selector, rollout = self._selector, self._slots[arrays]
        rollout.episodes = []
        selector.adopt(arrays)
        progress = progress_of(arrays)
        for column, rng in self._noise.items():
            selector.draw_noise(slice(column, column + 1), rng, progress)
        rollout.mask[:], rollout.last[:], rollout.terminal[:] = True, False, False
        rollout.start_from(self._tail)

        stepping = self._play(rollout)
        selector.require_finite(rollout)
        if penalty := self._settings.idle_penalty:
            rollout.reward[1:] -= penalty * _is_idle(rollout)
        mean, deviation = selector.scaling.value.tolist()
        if (mean, deviation) != (0, 1):
            rollout.value *= deviation
            rollout.value += mean
        self._tail.start_from(rollout)
        if self._postprocess:
            self._postprocess.work(rollout, arrays)
        return Report(self._first, rollout.episodes, stepping, perf_counter() - started - stepping)

    def _play(self, rollout: Rollout) -> float:
        """Returns the seconds spent outside the policy. Every line here is paid for each step."""
        s, scores, shaped = self._settings, self._scores, self._shaped
        limit, is_shaped = s.max_episode_steps or math.inf, s.is_shaping
        episode_steps, ended = rollout.episode_step[0].tolist(), rollout.last[0].tolist()
        # A memoryview takes a number three times as fast as an array does.
        rewards, episode_step = rollout.reward.data, rollout.episode_step.data
        envs, length, row, stepping = list(enumerate(self._envs)), rollout.length, 0, 0.0
        for status, column in self._selector.rows(rollout):
            if status:
                self._selector.fail(rollout, row, status, column)
            if row == length:
                continue
            before, actions = perf_counter(), rollout.action[row].tolist()
            row += 1
            for b, env in envs:
                try:
                    if ended[b]:
                        episode_steps[b], ended[b] = 0, False
                        scores[b] = shaped[b] = reward = 0.0
                        rollout.memory[row, b] = 0
                        env.reset()
                    else:
                        episode_steps[b] += 1
                        raw, terminal, last = env.step(actions[b])
                        reward = s.shape(raw) if is_shaped else raw
                        scores[b] += raw
                        shaped[b] += reward
                        if terminal:
                            rollout.terminal[row, b] = True
                        if last or episode_steps[b] >= limit:
                            rollout.last[row, b] = ended[b] = True
                            score = (report := env.report()).pop(RAW_SCORE, scores[b])
                            totals = (episode_steps[b], score, shaped[b], report)
                            rollout.episodes.append(Episode(row, self._first + b, *totals))
                    env.show(rollout, row, b)
                    rewards[row, b], episode_step[row, b] = reward, episode_steps[b]  # type: ignore[call-overload]
                except FAULTS as error:
                    raise raised(place(self._first + b, episode_steps[b]), error) from error
            stepping += perf_counter() - before
        return stepping

    def call(self, message: bytes) -> list[Any]:
        return call_each(self._envs, self._first, message)

    def state(self) -> State:
        """Kept by environment, so that another layout can share them out afresh."""
        return {
            str(self._first + b): {
                "environment": env.state(),
                "noise": self._noise[b].bit_generator.state,
                "score": self._scores[b],
                "shaped": self._shaped[b],
                "tail": {name: np.array(array[:, b]) for name, array in self._tail.arrays.items()},
            }
            for b, env in enumerate(self._envs)
        }

    @replay_budget.limited()
    def restore(self, state: State) -> int:
        """An environment that can't be brought back starts afresh, from the state's `seed`."""
        lost = 0
        for column in range(len(self._envs)):
            try:
                self._restore(column, state["environments"][str(self._first + column)])
            except Exception:  # off its old path, the user's code may raise anything
                self._start(column, state["seed"])
                lost += 1
            except Hung as error:
                raise raised(f"environment {self._first + column}, on resuming", error) from error
        return lost

    def _restore(self, b: int, saved: State) -> None:
        require_sound(saved["tail"], self._spec.actions.choices)
        self._envs[b].restore(saved["environment"])
        self._noise[b].bit_generator.state = saved["noise"]
        self._scores[b], self._shaped[b] = float(saved["score"]), float(saved["shaped"])
        for name, array in self._tail.arrays.items():
            if array.size:
                array[:, b] = saved["tail"][name]

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self._envs:
                stack.callback(env.close)


def _is_idle(rollout: Rollout) -> Bools:
    """For each step, whether it left the observation just as it was."""
    is_idle: Bools = rollout.episode_step[1:] > 0
    for stored in rollout.observations:
        is_idle &= (stored[rollout.history + 1 :] == stored[rollout.history : -1]).all(2)
    return is_idle


def locate(frame: FrameType | None) -> str:
    """Where an actor is, from its stack: keeping a note of that would cost every step something."""
    while frame and frame.f_code is not Actor._play.__code__:
        frame = frame.f_back
    if frame is None:
        return "an environment"
    actor, b, episode_steps = (frame.f_locals[name] for name in ("self", "b", "episode_steps"))
    return place(actor._first + b, episode_steps[b])
