"""A curriculum: the key moves further away each time that the policy has learned to fetch it.

Run it with `python examples/curriculum.py`.
"""

from typing import Any

import gymnasium
import numpy as np

import briskrl

FURTHEST = 12


class Hallway(gymnasium.Env[int, int]):
    """Each room has one right door of four. A wrong one ends the episode, and the key pays 1."""

    observation_space = gymnasium.spaces.Discrete(FURTHEST + 1)  # type: ignore[assignment]
    action_space = gymnasium.spaces.Discrete(4)  # type: ignore[assignment]

    def __init__(self, distance: int = FURTHEST) -> None:
        self.distance = distance
        self._doors = np.random.default_rng(0).integers(4, size=FURTHEST)

    def set_distance(self, distance: int) -> None:
        self.distance = distance

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._room = 0
        return self._room, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        is_right = bool(action == self._doors[self._room])
        self._room += is_right
        has_key = self._room >= self.distance
        return (
            self._room,
            float(has_key),
            has_key or not is_right,
            False,
            {"distance": self.distance},
        )


def curriculum(progress: briskrl.Progress) -> bool:
    """It reads the level from the environments, so it needs no state of its own to resume."""
    distance = progress.call("distance")[0]
    if (progress.recent_mean or 0) < 0.7:
        return True
    if distance < FURTHEST:
        progress.call("set_distance", distance + 1)
    return bool(distance < FURTHEST)  # False stops the run


if __name__ == "__main__":
    run = briskrl.train(
        Hallway, env_args={"distance": 1}, callback=curriculum, steps=300_000, out="runs/hallway"
    )
    print(briskrl.evaluate(run, env=Hallway, env_args={"distance": FURTHEST}))
