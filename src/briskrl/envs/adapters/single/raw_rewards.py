"""Recognises wrappers that normalise or rescale, and scores an environment from beneath them."""

import re
from typing import Any

import gymnasium
from gymnasium.vector import VectorObservationWrapper, VectorRewardWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from briskrl.envs.adapters.single.environment import GymEnvironment
from briskrl.envs.families import family_of, layers
from briskrl.envs.results import RAW_SCORE, reward_of
from briskrl.system.watchdog import watched

RESCALES_REWARDS = re.compile(
    r"(norm|clip|standardi)\w*(rew|return)|(rew|return)\w*(norm|clip|standardi)", re.IGNORECASE
)
"""The name of a wrapper that does."""

_MOMENTS = {"mean", "var", "variance", "std", "m2"}
# Python reads an object's attributes more slowly once `vars` has seen it.
_PLAIN = (OrderEnforcing, PassiveEnvChecker, TimeLimit)
_OF_OBSERVATIONS = (gymnasium.ObservationWrapper, VectorObservationWrapper)
_OF_REWARDS = (gymnasium.RewardWrapper, VectorRewardWrapper)
RAW_REWARD, LIFE_LOST = "briskrl_raw_reward", "briskrl_life_lost"
_LIFE_FLAG = "was_real_done"  # of Baselines' EpisodicLifeEnv, and of its copies


def _holds_moments(holder: object) -> bool:
    """As Gymnasium's and Stable-Baselines3's RunningMeanStd do, and most copies of it."""
    words = {word for name in getattr(holder, "__dict__", ()) for word in name.split("_")}
    return bool(words & _MOMENTS) and len(words & {*_MOMENTS, "count", "n"}) > 1


def _statistics(wrapper: Any) -> set[str]:
    """What it keeps running statistics of: "observations", "rewards", both or neither."""
    if type(wrapper) in _PLAIN:
        return set()
    names = [
        name
        for name, value in vars(wrapper).items()
        for each in (value.values() if type(value) is dict else [value])
        if _holds_moments(each) and not family_of(each)
    ]
    if isinstance(wrapper, _OF_REWARDS) or "reward" in type(wrapper).__name__.lower():
        return {"rewards"} if names or _holds_moments(wrapper) else set()
    is_of_observations = isinstance(wrapper, _OF_OBSERVATIONS)
    return {
        "observations" if is_of_observations or re.search("(^|_)ob|state", name) else "rewards"
        for name in names
    }


def rescales_rewards(wrapper: Any) -> bool:
    """Any other wrapper that changes rewards is taken for a part of the task."""
    return bool(RESCALES_REWARDS.search(type(wrapper).__name__)) or "rewards" in _statistics(
        wrapper
    )


def has_running_statistics(env: Any) -> bool:
    *wrappers, _ = layers(env)
    return any(map(_statistics, wrappers))


def hides_normalized_rewards(env: Any) -> bool:
    """Whether it keeps an environment of its own inside, whose raw rewards can't be told apart."""
    held = (each for each in vars(env.unwrapped).values() if isinstance(each, gymnasium.Wrapper))
    return any("rewards" in _statistics(layer) for each in held for layer in [*layers(each)][:-1])


def of_observations(env: Any) -> list[str]:
    """The names of the wrappers that keep statistics of observations, in a batch's copies too."""
    *wrappers, inner = layers(env)
    if isinstance(copies := getattr(inner, "envs", None), list) and copies:
        wrappers += list(layers(copies[0]))[:-1]
    return [type(each).__name__ for each in wrappers if "observations" in _statistics(each)]


def source_of_scores(env: Any) -> Any:
    """The layer whose rewards are the score, or None if those of `env` itself are."""
    *wrappers, inner = layers(env)
    if hasattr(inner, "ale"):
        return inner
    altering = [each for each in wrappers if hasattr(each, _LIFE_FLAG) or rescales_rewards(each)]
    return altering[-1].env if altering else None


def with_raw_rewards(env: Any) -> Any:
    source = source_of_scores(env)
    return env if source is None else RawRewards(env, source)


class RawRewards(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds two keys to each step's info, which is how they get out of a batch's subprocess.

    After a lost life, a reset with no seed goes on with the game. Any other starts a new one.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], source: Any) -> None:
        super().__init__(env)
        self.reports_raw_rewards = True  # a batch can ask its copies for an attribute
        self._ale = getattr(source, "ale", None)
        self._life_wrappers: list[Any] = [x for x in layers(env) if hasattr(x, _LIFE_FLAG)]
        self._earned = 0.0  # since the last step; wrappers also take steps as they reset
        self._shown: Any = None
        self._is_over = self._goes_on = self._ended_in_reset = False
        # Its methods are replaced, since a layer put in between would hide its attributes.
        self._source_step, source.step = source.step, self._step_source
        self._source_reset, source.reset = source.reset, self._reset_source

    def step(self, action: Any) -> Any:
        lives = self._ale.lives() if self._ale else 0
        earned_before = self._earned
        observation, reward, terminated, truncated, info = self.env.step(action)
        earned, self._earned = self._earned, 0.0
        if self._ended_in_reset:  # so this step was of another game, and only closes the last
            earned, terminated, self._ended_in_reset = earned_before, True, False
        elif terminated and not (truncated or self._is_over):
            self._goes_on = self._ale.lives() < lives if self._ale else bool(self._life_wrappers)
        info = {**(info or {}), RAW_REWARD: earned, LIFE_LOST: self._goes_on}
        return observation, reward, terminated, truncated, info

    def reset(self, **options: Any) -> Any:
        if options.get("seed") is not None or not self._goes_on:
            self._goes_on, self._ended_in_reset, self._earned = False, False, 0.0
            for wrapper in self._life_wrappers:
                wrapper.was_real_done = True
        result = self.env.reset(**options)
        self._goes_on = False
        return result

    def _step_source(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = result = self._source_step(action)
        self._earned += reward_of(reward)
        self._shown, self._is_over = (observation, info), bool(terminated or truncated)
        return result

    def _reset_source(self, **options: Any) -> Any:
        if self._goes_on and not self._is_over:  # AtariPreprocessing would start a new game
            return self._shown
        self._ended_in_reset, self._is_over = self._goes_on, False
        return self._source_reset(**options)


class RawScoreEnvironment(GymEnvironment):
    """For one with `RawRewards`. An episode is a whole game, and its report has the raw score."""

    _score = 0.0

    @watched
    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        result = super().step(action)
        self._score += self._seen.pop(RAW_REWARD)
        if not self._seen.pop(LIFE_LOST):
            return result
        self._observation, self._info = self.env.reset()
        self._is_over = self._is_terminal = False
        return result[0], True, False

    def report(self) -> dict[str, float]:
        return super().report() | {RAW_SCORE: self._score}

    def _begin(self, seed: int) -> None:
        self._score = 0.0
        super()._begin(seed)
