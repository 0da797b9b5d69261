"""What an episode's row says of the replay."""

from typing import NamedTuple


class Status(NamedTuple):
    """How an algorithm with a replay stood as an episode ended."""

    in_heatup: bool = False
    replay_steps: int = 0
    replay_episodes: int = 0
    epsilon: float = 0
    syncs: int = 0  # of the target network, so far
