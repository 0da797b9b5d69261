"""The one episode loop. It plays any kind of environment, for training and for evaluation."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from briskrl.acting.loops import LoopBreaker
from briskrl.acting.rules import Blanking, Rule, Shaping, Stalls, TimeLimit, is_idle
from briskrl.acting.selector import ActionSelector
from briskrl.core.arrays import Arrays, State, of_policy, together
from briskrl.core.errors import Hung, raised
from briskrl.core.rollout import Episode, Rollout
from briskrl.core.seeds import draw_seed, generator
from briskrl.engines.compiled.acting import NO_FAULT
from briskrl.envs.task import EnvSettings
from briskrl.envs.trajectory_writer import TrajectoryWriter
from briskrl.envs.vector import Playable, VectorEnv
from briskrl.system import replay_budget

OPPONENT = "opponent "
"""Comes before the name of each parameter of an opposing policy."""

# For each row and agent. A rollout must end even while nothing is being recorded.
_MOST_STEPS = 8


class EvaluationConfig(NamedTuple):
    episodes: int
    cap: int  # steps in one
    seed: int
    greedy: bool = True
    stall_steps: int | None = None
    watch: Callable[[], None] | None = None  # is called when there is something new to show
    are_starts_in_turn: bool = False  # see `Task.starts`
    loop_steps: int | None = None
    first: int = 0  # the episodes before this one are skipped


class EpisodeResult(NamedTuple):
    episode: Episode
    is_capped: bool  # cut short, and not by the task's own time limit
    is_stalled: bool
    cost: float  # in steps of one environment


class Collector:
    """Each instance has random streams of its own, so it plays the same under any layout."""

    def __init__(
        self, env: VectorEnv, selectors: Sequence[ActionSelector], own: int, settings: EnvSettings
    ) -> None:
        """`selectors` has one for each of our `own` policies, and then any opponents'."""
        self.env, self.selectors, self._own, self._settings = env, selectors, own, settings
        self.environment_seconds = 0.0  # of the latest rollout
        self._writers = [TrajectoryWriter(s.spec, s.width, env.is_lockstep) for s in selectors]
        self._policies = list(zip(selectors, self._writers, strict=True))
        self._spare: dict[int, Rollout] = {}  # for the rows that nobody learns from
        self._noise: dict[int, np.random.Generator] = {}
        self._shaping: Shaping | None = None
        self._blanking: Blanking | None = None
        if settings.is_shaping:
            self._shaping = Shaping(env.games, self._writers, own, settings)
        if settings.blank_frames:
            self._blanking = Blanking(self._writers, selectors[0].length, settings.blank_frames)
        self._rules: list[Rule] = [rule for rule in (self._shaping, self._blanking) if rule]
        self._columns = [
            [self._share(instance, selector.width) for selector in selectors]
            for instance in range(len(env.instances))
        ]
        self._playable = env if isinstance(env, Playable) and selectors[0].is_one_kernel else None
        env.attach(self._writers)

    def adopt(self, parameters: Arrays) -> None:
        """An opponent whose parameters are not among them keeps its own."""
        for policy, selector in enumerate(self.selectors[: self._own]):
            selector.adopt(of_policy(policy, parameters))
        if opponents := self.selectors[self._own :]:
            theirs = {k.removeprefix(OPPONENT): v for k, v in parameters.items() if OPPONENT in k}
            for policy, selector in enumerate(opponents if theirs else ()):
                selector.adopt(of_policy(policy, theirs))

    def reset(self, seed: int) -> None:
        for instance in range(len(self.env.instances)):
            self._reset(instance, seed)

    def collect(self, rollouts: Sequence[Rollout], progress: float) -> list[Episode]:
        """Fills a rollout for each of our policies. `progress` is through the schedules."""
        self._draw_noise(progress)
        limit = self._settings.max_episode_steps
        cuts: list[Rule] = [TimeLimit(self.env, limit)] if limit else []
        return list(self._play(rollouts, cuts + self._rules, greedy=None))

    def evaluate(self, config: EvaluationConfig) -> Iterator[list[EpisodeResult]]:
        """Plays rounds of one episode to a game, so that short ones are no likelier to count.

        It yields after each rollout: the round's episodes if they have all ended, or else none.
        """
        env, limit = self.env, self._settings.max_episode_steps
        seeds = np.random.default_rng(config.seed)
        for first in range(0, config.episodes, env.games):
            seed = draw_seed(seeds)
            if first < config.first:
                continue
            episodes = range(first, min(first + env.games, config.episodes))
            stalls = Stalls(env, self._writers, config.stall_steps or 0)
            cuts: list[Rule] = [TimeLimit(env, min(config.cap, limit or config.cap))]
            if config.stall_steps:
                cuts.append(stalls)
            drawn = self._begin(0, seed)
            env.reset(0, config.seed + first if config.are_starts_in_turn else drawn, episodes)
            ended = yield from self._round(len(episodes), cuts + self._rules, config)
            cost = env.step_cost * max(episode.length for episode in ended)
            results = []
            for episode in sorted(ended, key=lambda each: each.env):
                is_capped = episode.is_cut and episode.length != limit
                results.append(EpisodeResult(episode, is_capped, episode.env in stalls.games, cost))
                cost = 0  # the caller may stop at the first
            yield results

    def _round(
        self, count: int, rules: list[Rule], config: EvaluationConfig
    ) -> Generator[list[EpisodeResult], None, list[Episode]]:
        ended: list[Episode] = []

        def watch() -> None:
            if config.watch and all(episode.env for episode in ended):  # the first game is shown
                config.watch()

        if self.env.is_lockstep:  # any other resets in its first step
            watch()
        rules = [*rules, watch] if config.watch else rules
        loops = LoopBreaker(config.loop_steps) if config.loop_steps and config.greedy else None
        while True:
            if not config.greedy or self._blanking:
                self._draw_noise(progress=1.0)
            for episode in self._play((), rules, config.greedy, loops):
                ended.append(episode)
                if len(ended) == count:
                    return ended
            yield []

    def _play(
        self,
        rollouts: Sequence[Rollout],
        rules: list[Rule],
        greedy: bool | None,
        loops: LoopBreaker | None = None,
    ) -> Iterator[Episode]:
        """One rollout. Yields each episode as it ends. `greedy` is None for training."""
        env, self.environment_seconds = self.env, 0.0
        for number, writer in enumerate(self._writers):
            writer.open(rollouts[number] if number < len(rollouts) else self._spare_rollout(number))
        env.open()
        selector, writer = self._policies[0]
        if self._playable and greedy is None and not rules:
            play = functools.partial(selector.play, writer.rollout)
            decisions = iter([self._playable.play(play)])
        else:
            decisions = self._decisions(greedy)
        step, stepping = env.step, 0.0
        for cell in decisions:
            if cell != NO_FAULT:
                selector.fail(writer.rollout, cell)
            if loops:
                loops(writer.rollout, writer.row)
            started = perf_counter()
            if not step():
                break
            stepping += perf_counter() - started
            if rules:
                for rule in rules:
                    rule()
            if env.finished:
                finished, env.finished = env.finished, []
                yield from map(self._shaping.settle, finished) if self._shaping else finished
        self.environment_seconds, finished, env.finished = stepping, env.finished, []
        yield from finished  # of a rollout that was played in one go
        for selector, writer in self._policies:
            self._finish(selector, writer, has_values=greedy is None)

    def _decisions(self, greedy: bool | None) -> Iterator[int]:
        """Chooses the actions that are due, each time. See `ActionSelector.rows`."""
        selector, writer = self._policies[0]
        if self.env.is_lockstep:
            return selector.rows(writer.rollout, greedy)
        agents = sum(writer.width for writer in self._writers) // self.env.games

        def by_column() -> Iterator[int]:
            for _ in range(_MOST_STEPS * agents * selector.length):
                self._decide_by_column(bool(greedy))
                yield NO_FAULT
            self._decide_by_column(bool(greedy))

        return by_column()

    def _decide_by_column(self, greedy: bool) -> None:
        """An episode's last row is among them, since a time limit needs its value."""
        for selector, writer in self._policies:
            if not writer.written:
                continue
            (rows, columns), rollout, writer.written = writer.newest(), writer.rollout, []
            if len(columns):
                actions, memory = selector.select_cells(rollout, rows, columns, greedy)
                writer.actions[columns] = actions
                if memory.size:
                    writer.next_memory[columns] = memory

    def _finish(self, selector: ActionSelector, writer: TrajectoryWriter, has_values: bool) -> None:
        rollout = writer.rollout
        selector.require_finite(rollout)
        if penalty := self._settings.idle_penalty:
            rollout.reward[1:] -= penalty * is_idle(rollout)
        if writer.is_lockstep and has_values:
            selector.unscale_values(rollout)
        writer.close()

    def _spare_rollout(self, number: int) -> Rollout:
        if number not in self._spare:
            selector = self.selectors[number]
            self._spare[number] = Rollout.empty(selector.spec, selector.length, selector.width)
        return self._spare[number]

    def _share(self, instance: int, total: int) -> slice:
        """That instance's part of the columns, or of the games."""
        each = total // len(self.env.instances)
        return slice(instance * each, (instance + 1) * each)

    def _draw_noise(self, progress: float) -> None:
        for instance, rng in self._noise.items():
            for number, columns in enumerate(self._columns[instance]):
                self.selectors[number].draw_noise(columns, rng, progress)
                if self._blanking:
                    self._blanking.draw(number, columns, rng)

    def _reset(self, instance: int, seed: int) -> None:
        self.env.reset(instance, self._begin(instance, seed))

    def _begin(self, instance: int, seed: int) -> int:
        """Drops what is under way, and returns a seed for the environment."""
        number = self.env.instances[instance]
        self._noise[instance], self.env.finished = generator(seed, "actions", number), []
        for writer, columns in zip(self._writers, self._columns[instance], strict=True):
            writer.abandon()
            writer.forget(columns)
        for totals in self._shaping.totals if self._shaping else ():
            totals[self._share(instance, self.env.games)] = 0
        return draw_seed(generator(seed, "environment", number))

    def state(self) -> State:
        """Kept by instance, so that another layout can share them out afresh."""
        saved = {}
        for instance, number in enumerate(self.env.instances):
            if (state := self.env.state(instance)) is not None:
                games = self._share(instance, self.env.games)
                shaped = self._shaping.totals if self._shaping else ()
                saved[str(number)] = {
                    **state,
                    "noise": self._noise[instance].bit_generator.state,
                    **together({"shaped": totals[games].copy()} for totals in shaped),
                    **together(
                        {"tail": writer.state(self._columns[instance][policy])}
                        for policy, writer in enumerate(self._writers)
                    ),
                }
        return saved

    @replay_budget.limited()
    def restore(self, saved: State, seed: int) -> int:
        """An instance that can't be brought back starts afresh. Returns how many games did."""
        lost = 0
        for instance, number in enumerate(self.env.instances):
            try:
                self._restore(instance, saved[str(number)])
            except Exception:  # off its old path, the user's code may raise anything
                self._reset(instance, seed)
                lost += self.env.games // len(self.env.instances)
            except Hung as error:
                raise raised(f"environment {number}, on resuming", error) from error
        return lost

    def _restore(self, instance: int, state: State) -> None:
        for number, writer in enumerate(self._writers):
            writer.restore(self._columns[instance][number], of_policy(number, state)["tail"])
        self.env.restore(instance, state)
        self._noise[instance].bit_generator.state = state["noise"]
        for number, totals in enumerate(self._shaping.totals if self._shaping else ()):
            shaped = of_policy(number, state)["shaped"]
            if not isinstance(shaped, np.ndarray):  # formats 1 and 2 kept it until the next reset
                shaped = (shaped, 1) if self.env.lengths[instance] else 0
            totals[self._share(instance, self.env.games)] = shaped
