"""One agent in one environment."""

from collections.abc import Iterator
from dataclasses import dataclass

from briskrl.acting.arenas.arena import Fixture, Played
from briskrl.acting.arenas.stalls import StallWatch
from briskrl.acting.player import Player
from briskrl.core.arrays import Arrays
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import Environment
from briskrl.envs.results import RAW_SCORE
from briskrl.envs.task import EnvSettings


@dataclass
class SingleArena:
    env: Environment
    player: Player
    settings: EnvSettings
    stall_steps: int | None = None

    def adopt(self, parameters: Arrays) -> None:
        self.player.selector.adopt(parameters)

    def play(self, fixture: Fixture) -> Iterator[Played]:
        env, player, limit = self.env, self.player, self.settings.max_episode_steps
        episodes, cap, seed, rng, watch = fixture
        env.seed(seed)
        for episode in range(1, episodes + 1):
            score, shaped, paid, length, last = 0.0, 0.0, 0.0, 0, False
            stalls, is_stalled = StallWatch(self.stall_steps or cap + 1), False
            try:
                env.reset()
                player.reset()
                while not (last or is_stalled) and length < cap:
                    if watch:
                        watch()
                    player.advance(paid)
                    env.show(player.now, 0, 0)
                    reward, _, last = env.step(player.decide(rng))
                    score += reward
                    shaped += (paid := self.settings.shape(reward))
                    length += 1
                    last = last or length == limit
                    is_stalled = not last and stalls.has_stalled(player.now, reward)
                if watch:
                    watch()
            except FAULTS as error:
                raise raised(f"evaluation episode {episode}, step {length}", error) from error
            score = (report := env.report()).pop(RAW_SCORE, score)
            yield Played(score, shaped, length, not last, report, length, is_stalled=is_stalled)
