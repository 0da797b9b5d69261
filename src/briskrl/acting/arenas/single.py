"""One agent in one environment."""

from collections.abc import Iterator
from dataclasses import dataclass

from briskrl.acting.arenas.arena import Fixture, Played
from briskrl.acting.player import Player
from briskrl.core.arrays import Arrays
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import Environment
from briskrl.envs.task import EnvSettings


@dataclass
class SingleArena:
    env: Environment
    player: Player
    settings: EnvSettings

    def adopt(self, parameters: Arrays) -> None:
        self.player.selector.adopt(parameters)

    def play(self, fixture: Fixture) -> Iterator[Played]:
        env, player, limit = self.env, self.player, self.settings.max_episode_steps
        episodes, cap, seed, rng, watch = fixture
        env.seed(seed)
        for episode in range(1, episodes + 1):
            score, shaped, length, last = 0.0, 0.0, 0, False
            try:
                env.reset()
                player.reset()
                while not last and length < cap:
                    if watch:
                        watch()
                    player.advance()
                    env.show(player.now, 0, 0)
                    reward, _, last = env.step(player.decide(rng))
                    score += reward
                    shaped += self.settings.shape(reward)
                    length += 1
                    last = last or length == limit
                if watch:
                    watch()
            except FAULTS as error:
                raise raised(f"evaluation episode {episode}, step {length}", error) from error
            yield Played(score, shaped, length, not last, env.report(), cost=length)
