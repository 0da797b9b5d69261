"""Scores one environment from beneath the wrappers that rescale rewards or end it at each life."""

from typing import Any

import gymnasium

from briskrl.envs.adapters.single.environment import GymEnvironment
from briskrl.envs.adapters.single.normalizers import rescales_rewards
from briskrl.envs.families import layers
from briskrl.envs.results import RAW_SCORE, reward_of
from briskrl.system.watchdog import watched

RAW_REWARD, LIFE_LOST = "briskrl_raw_reward", "briskrl_life_lost"
_LIFE_FLAG = "was_real_done"  # of Baselines' EpisodicLifeEnv, and of its copies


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
        self._observation, self._info = self._env.reset()
        self._is_over = self._is_terminal = False
        return result[0], True, False

    def report(self) -> dict[str, float]:
        return super().report() | {RAW_SCORE: self._score}

    def _begin(self, seed: int) -> None:
        self._score = 0.0
        super()._begin(seed)
