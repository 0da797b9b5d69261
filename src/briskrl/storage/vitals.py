"""vitals.json: what a diagnosis needs beyond episodes.csv."""

from msgspec import Struct


class Vitals(Struct):
    steps: int = 0  # that were watched
    environment_seconds: float = 0.0  # of all actors together
    largest_reward: float = 0.0  # in size, after scaling and clipping
    observation_varies: bool = False
    has_masks: bool = False
    actions_matter: bool | None = None  # None: not tried
    first_scores: list[float] = []
    time: dict[str, float] = {}
