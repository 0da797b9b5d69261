"""vitals.json: what a diagnosis needs beyond episodes.csv."""

from msgspec import Struct


class Vitals(Struct):
    steps: int = 0  # that were watched
    environment_seconds: float = 0.0  # of all actors together
    longest_episode: int = 0
    largest_reward: float = 0.0  # in size, after scaling and clipping
    observation_varies: bool = False
    has_masks: bool = False
    actions_matter: bool | None = None  # None: not tried
    has_dense_rewards: bool = False  # as far as a trial showed
    idle_reward: float | None = None  # if they are sparse, what doing nothing earns in a step
    first_scores: list[float] = []
    time: dict[str, float] = {}
