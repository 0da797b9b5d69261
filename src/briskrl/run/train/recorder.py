"""Turns what happens into counts, CSV rows and TensorBoard curves."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from briskrl.core.arrays import Doubles, State
from briskrl.core.errors import Diverged
from briskrl.core.protocols import Explorer, Status
from briskrl.core.rollout import SUM, Rollout
from briskrl.envs.rivalry import Rivalry
from briskrl.run.evaluate.evaluator import Evaluation
from briskrl.run.train.clock import Clock
from briskrl.run.train.monitor import Monitor
from briskrl.run.train.statistics import Counts, RunStatistics
from briskrl.storage.folder import RunFolder
from briskrl.storage.logs.board import Board
from briskrl.storage.logs.episodes import MOST_INFO_COLUMNS, EpisodeLog, Row, Spread
from briskrl.storage.trackers.feed import Feed

# TensorBoard gets a point when the steps have grown by this share and count, or after this long.
_POINT_SHARE, _POINT_STEPS, _POINT_SECONDS = 0.01, 250, 5.0


class Recorder:
    def __init__(
        self,
        folder: RunFolder,
        signals: tuple[str, ...],
        stats: RunStatistics,
        clock: Clock,
        monitor: Monitor,
        games: Sequence[str] = (),
        rivalry: Rivalry | None = None,
    ) -> None:
        """`games` are for a run with several, which the environments take in turn."""
        self._games, self.rivalry = games, rivalry
        self.stats = stats
        self.monitor = monitor
        self._clock = clock
        self._signals = signals
        self._log = EpisodeLog(folder.episodes, signals)
        self._board = Board(folder.root)
        self.trackers: list[Feed] = []
        self._rows: list[Row] = []  # since the last point
        self._spread = Spread(len(signals))
        self._point = (0, clock.seconds)
        self._latest_updates: Doubles | None = None
        self._latest_evaluation: dict[str, float] = {}

    def open(self) -> None:
        """Cuts the logs back to where the tally stands. Nothing is written before this."""
        self._log.open(self.stats.episodes)
        self._board.open(self.stats.steps)

    def expect(self, signals: tuple[str, ...]) -> None:
        """In a race, those of the candidate whose turn it is."""
        self._signals, self._spread, self._latest_updates = signals, Spread(len(signals)), None
        self._log.expect(signals)

    def sync(self) -> None:
        """The logs must not lag behind a checkpoint."""
        self.flush()
        self._log.sync()

    def collected(
        self, rollouts: Sequence[Rollout], explorer: Explorer | None, others: Counts
    ) -> None:
        """The first policy's rollout has the episodes, and places them among all the steps.

        `others` are the counts of a race's other candidates.
        """
        rollout, stats, seconds = rollouts[0], self.stats, self._clock.seconds
        count = sum(map(Rollout.count, rollouts))
        if rollout.episodes:
            cells = rollout.steps()
            if self.rivalry:
                self.rivalry.watch(episode.info for episode in rollout.episodes)
            final_steps = [
                (e.row - 1) * rollout.width + e.env - rollout.first for e in rollout.episodes
            ]
            places = cells.searchsorted(final_steps).tolist()
            totals = [
                stats.steps + min((p + 1) * count // (len(cells) or 1), count) for p in places
            ]
            rows = []
            for e, steps in zip(rollout.episodes, totals, strict=True):
                stats.add(e)
                counts = (stats.episodes, stats.updates, stats.epoch, e.length, steps)
                own = steps - others.steps, stats.episodes - others.episodes
                stood = explorer.status(*own, e.env) if explorer else Status()
                if self._games:
                    e.info[f"Score/{self._games[e.env % len(self._games)]}"] = e.score
                rows.append(Row(*counts, e.shaped, e.score, seconds, e.info, stood))
            self._log.write(rows)
            self._rows += (r for r, e in zip(rows, rollout.episodes, strict=True) if e.is_progress)
        stats.steps += count
        self.monitor.watch(rollout, count, stats.steps, seconds)

    def learned(self, signals: Doubles) -> None:
        if len(signals):
            if (broken := self._spread.add(signals)) >= 0:
                name = self._signals[broken]
                raise Diverged(
                    f"training diverged by step {self.stats.steps:,}: {name} is not finite. Try a "
                    "lower learning_rate or reward_scale."
                )
            self.stats.updates += len(signals)
            self.stats.epoch += 1
            self._latest_updates = signals
            self._log.add_updates(signals)
        steps, seconds = self._point
        gap = max(steps * _POINT_SHARE, _POINT_STEPS) if steps else 0
        if self.stats.steps >= steps + gap or self._clock.seconds > seconds + _POINT_SECONDS:
            self.flush()

    def evaluated(self, result: Evaluation) -> None:
        scalars = {
            "Evaluation Reward": result.mean,
            "Shaped Evaluation Reward": fmean(result.shaped),
        }
        self._log.add_evaluation(result.mean, fmean(result.shaped), result.success_rate)
        if result.success_rate is not None:
            scalars["Success Rate"] = result.success_rate
        scalars |= {f"Evaluation {SUM}{key}": fmean(sums) for key, sums in result.sums.items()}
        self._latest_evaluation = scalars
        self._write(scalars)

    def raced(self, name: str, score: float) -> None:
        self._write({f"Race/{name}": score})

    def metrics(self) -> Callable[[], dict[str, float]]:
        """The latest updates' means and the latest evaluation, worked out only if asked for."""
        names, updates, evaluation = self._signals, self._latest_updates, self._latest_evaluation

        def work_out() -> dict[str, float]:
            means = [] if updates is None else updates.mean(0).tolist()
            return dict(zip(names, means, strict=False)) | evaluation

        return work_out

    def finish(self) -> None:
        self._log.settle_evaluation()

    def close(self) -> None:
        self._log.close()

    def flush(self) -> None:
        """Gives TensorBoard the means since its last point."""
        (steps, seconds), self._point = self._point, (self.stats.steps, self._clock.seconds)
        if self.stats.steps == steps:
            return
        scalars = {"Steps per Second": (self._point[0] - steps) / (self._point[1] - seconds)}
        if rows := self._rows:
            scalars["Training Reward"] = fmean([row.score for row in rows])
            scalars["Shaped Training Reward"] = fmean([row.shaped for row in rows])
            scalars["Episode Length"] = fmean([row.length for row in rows])
            if rows[-1].status.replay_steps or rows[-1].status.epsilon:
                scalars["Epsilon"] = rows[-1].status.epsilon
            if rows[-1].status.replay_steps:
                scalars["ER #Transitions"] = rows[-1].status.replay_steps
            info = defaultdict(list)
            for row in rows:
                for key, value in row.info.items():
                    info[key].append(value)
            for key, values in list(info.items())[:MOST_INFO_COLUMNS]:
                scalars[f"Info/{key}"] = sum(values) / len(values)
        if self._spread.count:
            scalars |= zip(self._signals, self._spread.take()[:, 0].tolist(), strict=True)
        self._write(scalars)
        self._rows = []

    def _write(self, scalars: dict[str, float]) -> None:
        self._board.write(self.stats.steps, scalars)
        for tracker in self.trackers:
            tracker.write(self.stats.steps, scalars)

    def state(self) -> State:
        return {
            "tally": self.stats.state(),
            "log": self._log.state(),
            "monitor": self.monitor.state(),
            "evaluation": self._latest_evaluation,
            **({"rivalry": self.rivalry.state()} if self.rivalry else {}),
        }

    def restore(self, state: State) -> None:
        self.stats.restore(state["tally"])
        self._log.restore(state["log"])
        self._latest_evaluation = {k: float(v) for k, v in state.get("evaluation", {}).items()}
        if self.rivalry and "rivalry" in state:
            self.rivalry.restore(state["rivalry"])
        if "monitor" in state:
            self.monitor.restore(state["monitor"])
        self._point = (self.stats.steps, self._clock.seconds)
