"""The suite's tasks and marks. The peers read this too, so it doesn't import briskrl."""

from typing import Any, NamedTuple

import gymnasium


class Task(NamedTuple):
    env: str
    mark: float
    episodes: int = 100  # that score the saved policy
    seconds: int = 60
    is_held_out: bool = False  # of every sweep of the recipes
    needs_memory: bool = False

    def make(self) -> gymnasium.Env[Any, Any]:
        _, is_ours, name = self.env.partition(":")
        return globals()[name]() if is_ours else gymnasium.make(self.env)


def door_key() -> gymnasium.Env[Any, Any]:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


def repeat_previous() -> gymnasium.Env[Any, Any]:
    from popgym.envs import RepeatPreviousEasy

    return RepeatPreviousEasy()


TASKS = {
    "CartPole-v1": Task("CartPole-v1", 475),
    "MountainCar-v0": Task("MountainCar-v0", -120),
    "LunarLander-v3": Task("LunarLander-v3", 200),
    "Taxi-v4": Task("Taxi-v4", 7.5, episodes=1000),
    "Blackjack-v1": Task("Blackjack-v1", -0.06, episodes=20_000),
    "MountainCarContinuous-v0": Task("MountainCarContinuous-v0", 90),
    "Pendulum-v1": Task("Pendulum-v1", -200),
    "Reacher-v5": Task("Reacher-v5", -5),
    "MiniGrid DoorKey-5x5": Task("benchmarks.suite_tasks:door_key", 0.95, episodes=50),
    "POPGym RepeatPreviousEasy": Task(
        "benchmarks.suite_tasks:repeat_previous", 0.95, needs_memory=True
    ),
    "Hopper-v5": Task("Hopper-v5", 2400, episodes=20, seconds=300),
    "HalfCheetah-v5": Task("HalfCheetah-v5", 4000, episodes=20, seconds=300),
    "Acrobot-v1": Task("Acrobot-v1", -90, is_held_out=True),
    "FrozenLake-v1": Task("FrozenLake-v1", 0.7, episodes=2000, is_held_out=True),
    "LunarLanderContinuous-v3": Task("LunarLanderContinuous-v3", 200),
    "InvertedPendulum-v5": Task("InvertedPendulum-v5", 1000, episodes=20, is_held_out=True),
    "BipedalWalker-v3": Task("BipedalWalker-v3", 280, episodes=20, seconds=300, is_held_out=True),
    "Walker2d-v5": Task("Walker2d-v5", 3000, episodes=20, seconds=300, is_held_out=True),
}
