"""What the algorithms that learn from a replay share: filling it, the heat-up, and the pace."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from briskrl.algorithms.interleaving import Interleaving
from briskrl.algorithms.settings import LearnerSettings, Needs, ReplayNeeds, RunShape
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Arrays, Ints, State
from briskrl.core.distribution import Exploration
from briskrl.core.errors import InputError
from briskrl.core.protocols import Status
from briskrl.core.ranges import Count, Floor, Natural
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import generator
from briskrl.replay.buffer import Replay, Window, Windows
from briskrl.replay.hindsight import Hindsight, Relabelled

_SAMPLES_PER_STEP = 4  # that learning gets through in the time of one step
MinibatchSize = Annotated[int, Meta(ge=1, le=65536)]


class ReplaySettings(LearnerSettings):
    minibatch_size: MinibatchSize = 32
    replay_steps: Count = 1_000_000
    heatup_steps: Natural = 1000

    @property
    def steps_per_update(self) -> float:
        return 1.0

    @property
    def relabelled_share(self) -> float:
        return 0.0

    @property
    def steps_per_target_update(self) -> float:
        return math.inf

    def epsilon_at(self, steps_since_heatup: int, horizon: int) -> float:
        """The probability of a random action."""
        return 0.0

    def replay_needs(
        self, run: RunShape, reach: int = 0, priority_exponent: float = 0.0, stride: int = 1
    ) -> Needs:
        """`reach` is the rows that the replay must hold beyond a rollout, for any to be drawn."""
        least = run.num_envs * (run.rollout_length + run.stack + 1 + reach)
        if self.replay_steps < least:
            raise InputError(
                f"replay_steps is {self.replay_steps}, too few for a rollout of each environment. "
                f"It must be at least {least}."
            )
        return Needs(
            minibatch_steps=self.minibatch_size,
            updates_per_rollout=run.num_envs * run.rollout_length / self.steps_per_update,
            has_target_network=self.steps_per_target_update < math.inf,
            replay=ReplayNeeds(
                self.replay_steps,
                least,
                self.heatup_steps,
                priority_exponent,
                stride,
                self.relabelled_share,
            ),
            exploration=Exploration(powers=[1.0] * run.num_envs),
            step_cost=1 + self.minibatch_size / self.steps_per_update / _SAMPLES_PER_STEP,
        )


class HindsightSettings(ReplaySettings):
    """For the algorithms that learn from rewards, which can be worked out again for a new goal."""

    hindsight: bool = False
    hindsight_share: Floor = 0.8
    normalize_values: bool = False
    prioritized: bool = False

    @property
    def is_replay_plain(self) -> bool:
        """Whether steps are stored as they come, and drawn evenly and as they are."""
        return not (self.hindsight or self.normalize_values or self.prioritized)

    @property
    def relabelled_share(self) -> float:
        return self.hindsight_share if self.hindsight else 0.0


class Sample(NamedTuple):
    steps: Replay | Relabelled  # that the windows' cells are of
    windows: Windows
    drawn: Ints  # the replay's cells, for their priorities


class Experience:
    """Every period counts the steps of all environments together, from the end of the heat-up."""

    def __init__(self, setup: Setup) -> None:
        needs, exploration = setup.needs.replay, setup.needs.exploration
        assert needs and exploration
        self.replay = Replay(
            setup.spec,
            capacity=needs.capacity,
            width=setup.shape.num_envs,
            exponent=needs.priority_exponent,
            rng=generator(setup.seed, "replay"),
            stride=needs.stride,
        )
        self.steps = self._held = 0
        self._setup = setup
        self._settings: ReplaySettings = setup.settings
        self._powers = exploration.powers
        self._target_period = self._settings.steps_per_target_update
        self._unlearned = needs.heatup_steps  # more, if the replay has had to be filled again
        self.interleaving: Interleaving | None = None
        self._hindsight: Hindsight | None = None
        if needs.hindsight and setup.goals:
            self._hindsight = Hindsight(setup.goals, needs.hindsight)

    @property
    def steps_since_heatup(self) -> int:
        """They are what earns updates. The count is negative in the heat-up."""
        return self.steps - self._unlearned

    def epsilon(self, steps: int) -> float:
        """An actor raises this to its own power."""
        steps_since_heatup = steps - self._settings.heatup_steps
        if steps_since_heatup < 0 and not self._setup.is_pretrained:
            return 1.0
        return self._settings.epsilon_at(max(steps_since_heatup, 0), self._setup.horizon)

    def add(self, rollout: Rollout) -> None:
        if not self.interleaving:  # which has filled the replay already
            self.replay.add(rollout, rollout.extras.get("errors"))
        if self._hindsight:
            self._hindsight.add(rollout)
        self.steps += (count := rollout.count())
        if rollout.episodes:  # `status` needs it for each, and it is slow to count
            self._held = self.replay.steps
        if self._settings.normalize_observations and count:
            self._setup.normalizer.add_observations(rollout, rollout.steps())

    def fill(self, episodes: Rollout) -> None:
        """Shares whole episodes, end to end in one column, among the replay's. No step counts."""
        width, longest = self._setup.shape.num_envs, self._setup.shape.rollout_length
        ends = np.flatnonzero(episodes.last[:, 0])
        marks = np.linspace(0, episodes.length, width + 1)[1:]
        if self._hindsight:
            self._hindsight.add(episodes)
        start = 0
        for column, end in enumerate(np.unique(ends[ends.searchsorted(marks)]).tolist()):
            for row in range(start, end, longest):
                piece = episodes.rows(row, min(row + longest, end))
                piece.first = column
                self.replay.add(piece)
            start = end + 1

    def sample(self, count: int, window: Window, importance: float) -> Sample:
        """With hindsight, some of the windows have another goal."""
        windows = self.replay.sample(count, window, importance)
        if not self._hindsight:
            return Sample(self.replay, windows, windows.starts)
        steps, relabelled = self._hindsight.relabel(self.replay, windows, window, self._setup.rng)
        return Sample(steps, relabelled, windows.starts)

    def status(self, steps: int, episodes: int, env: int) -> Status:
        return Status(
            in_heatup=steps <= self._settings.heatup_steps,
            replay_steps=min(steps, self._held),
            replay_episodes=min(episodes, self.replay.episodes),
            epsilon=self.epsilon(steps) ** self._powers[env],
            syncs=int(max(steps - self._unlearned, 0) // self._target_period),
        )

    def parameters(self) -> Arrays:
        return {"epsilon": np.array([self.epsilon(self.steps)])}

    def refill(self) -> None:
        """Holds updates back for as long as a heat-up, after the replay was lost."""
        heatup = self._settings.heatup_steps
        self._unlearned += min(heatup, self.steps_since_heatup + heatup)

    def state(self, *counts: int) -> State:
        """With the learner's own `counts`, which `restore` returns."""
        endings = {"goal_endings": self._hindsight.endings.state()} if self._hindsight else {}
        return {"counts": [self.steps, *counts], "unlearned": self._unlearned, **endings}

    def restore(self, state: State) -> list[int]:
        self.steps, *counts = map(int, state["counts"])
        self._unlearned = int(state.get("unlearned", self._settings.heatup_steps))
        if self._hindsight and "goal_endings" in state:
            self._hindsight.endings.restore(state["goal_endings"])
        return counts
