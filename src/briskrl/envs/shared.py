"""One instance of an environment that both trains and is evaluated on."""

from collections.abc import Callable

from briskrl.core.arrays import State
from briskrl.core.protocols import Environment


class SharedEnv:
    """The environment that trains. Between two of its episodes, it lets evaluation play.

    Evaluation has an adapter of its own on the same instance, and so its own seeds.
    """

    def __init__(self, env: Environment) -> None:
        self.between_episodes: Callable[[], None] | None = None  # is called once
        self._env = env
        self.seed, self.step, self.show = env.seed, env.step, env.show
        self.numbers, self.report, self.call = env.numbers, env.report, env.call

    def reset(self) -> None:
        if between_episodes := self.between_episodes:
            self.between_episodes = None
            between_episodes()
        self._env.reset()

    def close(self) -> None:
        """Whoever made the instance closes it."""

    def state(self) -> State:
        return self._env.state()

    def restore(self, state: State) -> None:
        self._env.restore(state)
