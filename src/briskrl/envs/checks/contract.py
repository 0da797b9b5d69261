"""Finds where an environment breaks Gymnasium's contract, and says how to mend each breach."""

import copy
import inspect
import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any
from unittest import mock

import numpy as np
from gymnasium.utils.env_checker import check_env, data_equivalence

from briskrl.core.errors import InputError, short_repr
from briskrl.envs.adapters.single.environment import mask_finder
from briskrl.envs.checks.random_play import random_action
from briskrl.envs.results import is_flag
from briskrl.envs.sources import GymEnv
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.envs.spaces.observations import conform
from briskrl.envs.spaces.sets import mask_padding
from briskrl.system.user_code import explain

_REPLAYED_STEPS = 20


class _WouldStep(BaseException):
    """Stops Gymnasium's checker, which picks its actions with no regard to a mask."""


class Inspector:
    """Plays at random, and works around each breach so as to find the next."""

    def __init__(self, env: GymEnv, interface: Interface) -> None:
        self.breaches: dict[str, str] = {}  # the first of each kind
        self.notes: list[str] = []
        self.has_seen_mask = False
        self._is_mask_lost = False
        self._env = env
        self._leaves = interface.leaves
        self._pointed = interface.pointed
        self._codec = Codec(interface)
        self._find_mask = mask_finder(env, self._codec)
        self._mask = np.ones(sum(self._codec.actions.choices), bool)
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        takes = {"seed", "options"}
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            takes &= {p.name for p in parameters}
        self._takes_seed = "seed" in takes
        if takes == {"seed"}:
            self.notes.append(
                "reset takes no `options`. It trains as it is, but wrappers will fail: define "
                "reset(self, *, seed=None, options=None)."
            )

    def play(self, seed: int) -> Iterator[Any]:
        """Yields each observation, with its reward. An exception is a breach that ends the play."""
        rng, step, action = np.random.default_rng(seed), 0, None
        try:
            while True:
                action = None
                yield self._reset(seed + step, step), 0.0
                done = False
                while not done:
                    step += 1
                    action = self._codec.action(random_action(self._codec.actions, self._mask, rng))
                    observation, reward, done = self._step(action, step)
                    yield observation, reward
        except Exception as error:
            if self._is_mask_lost:  # so we may have played an illegal action
                return
            fault, fix = f"step {step} raised {explain(error)}.", "Mend that line."
            if action is not None and self._mask.size and not self.has_seen_mask:
                shown = short_repr(action.tolist() if hasattr(action, "tolist") else action)
                fix = (
                    f"With no action mask, `check` chose {shown} at random, as training would. If "
                    "that is illegal there, give a mask. If not, mend that line."
                )
            self._breach("raises", fault, fix)

    def check_seeding(self) -> None:
        first, second = (
            [copy.deepcopy(seen) for seen in itertools.islice(self.play(1), _REPLAYED_STEPS)]
            for _ in range(2)
        )
        is_comparable = self._takes_seed and not {"nan", "reward", "raises", "shape"} & set(
            self.breaches
        )
        if is_comparable and not data_equivalence(first, second):
            self._breach(
                "seed",
                "the seed is ignored: the same seed and actions gave different episodes.",
                "Call super().reset(seed=seed), and draw all chance from self.np_random.",
            )

    def ask_gymnasium(self) -> None:
        """Its checker stops at the first fault, so it is asked only if we have found none."""
        if self.breaches:
            return
        env = self._env.unwrapped
        no_steps = mock.patch.object(env, "step", side_effect=_WouldStep)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                with no_steps if self.has_seen_mask or self._pointed else nullcontext():
                    check_env(env, skip_render_check=True, skip_close_check=True)
            except _WouldStep:
                pass
            except Exception as error:  # only a note, since it also objects to reused arrays
                caught.append(warnings.WarningMessage(str(error), UserWarning, "", 0))
        said = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)) for warning in caught)
        self.notes += [f"Gymnasium's checker says: {text}" for text in dict.fromkeys(said)]

    def _breach(self, kind: str, fault: str, fix: str) -> None:
        self.breaches.setdefault(kind, f"{fault}\n    Fix: {fix}")

    def _reset(self, seed: int, step: int) -> Any:
        if self._takes_seed:
            result: Any = self._env.reset(seed=seed)
        else:
            fix = (
                "Define reset(self, *, seed=None, options=None), and call super().reset(seed=seed)."
            )
            self._breach("signature", "reset takes no seed.", fix)
            result = self._env.unwrapped.reset()
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            self._breach("reset", "reset does not return a pair.", "Return (observation, info).")
            result = result, {}
        self._look(result[0], result[1], step, False)
        return result[0]

    def _step(self, action: Any, step: int) -> tuple[Any, Any, bool]:
        # Wrappers unpack the result, so an old-style environment is stepped without them.
        env = self._env.unwrapped if {"step", "signature"} & set(self.breaches) else self._env
        try:
            result: Any = env.step(action)
        except ValueError as error:
            if "values to unpack" not in str(error) or env is env.unwrapped:
                raise
            result = env.unwrapped.step(action)
        if len(result) == 4:
            fix = "Return (observation, reward, terminated, truncated, info)."
            self._breach("step", "step returns 4 values, as in the old Gym API, and not 5.", fix)
            result = (*result[:3], False, result[3])
        observation, reward, terminated, truncated, info = result
        if not isinstance(info, dict):
            self._breach(
                "info", f"info is a {type(info).__name__}.", "Return a dict, even if empty."
            )
            info, self._is_mask_lost = {}, self._is_mask_lost or self.has_seen_mask
        for name, flag in (("terminated", terminated), ("truncated", truncated)):
            if not is_flag(flag):
                fault = f"`{name}` is {short_repr(flag)} at step {step}."
                self._breach("flag", fault, "Return True or False.")
        number = np.asarray(reward)
        if number.size != 1 or number.dtype.kind not in "biuf" or not np.isfinite(number).all():
            fault = f"the reward at step {step} is {reward!r}."
            self._breach("reward", fault, "Return one finite number: no NaN or infinity.")
        self._look(observation, info, step, terminated or truncated)
        return observation, reward, bool(terminated or truncated)

    def _look(self, observation: Any, info: dict[str, Any], step: int, is_last: bool) -> None:
        self._look_at_observation(observation, step)
        try:
            self._look_at_mask(observation, info, step, is_last)
            if self._pointed and not is_last:
                with suppress(InputError):  # it has been faulted above
                    mask_padding(self._pointed, observation, self._mask)
        except (LookupError, TypeError):  # the mask is in an observation that is already faulted
            if "shape" not in self.breaches:
                raise
            self._is_mask_lost = True

    def _look_at_mask(
        self, observation: Any, info: dict[str, Any], step: int, is_last: bool
    ) -> None:
        self._mask[:] = True
        if not is_last and (mask := self._find_mask(observation, info)) is not None:
            self.has_seen_mask = True
            try:
                self._codec.masks.write(mask, self._mask)
            except InputError as error:
                self._breach("mask", str(error), "Give one flag for each choice.")
                self._is_mask_lost = True
            groups = np.split(self._mask, np.cumsum(self._codec.actions.choices)[:-1])
            if not all(group.any() for group in groups):
                fault = f"the action mask allows no action at step {step}."
                self._breach("empty mask", fault, "End the episode there, or allow a pass.")
                self._is_mask_lost = True

    def _look_at_observation(self, observation: Any, step: int) -> None:
        try:
            self._codec.check(observation)
        except InputError as error:
            self._breach(
                "shape",
                f"at step {step}, {error}",
                "Make the observation and observation_space agree.",
            )
            return
        for leaf in self._leaves:
            values = conform(leaf, observation).ravel().astype(np.float64)
            for index in np.flatnonzero(~np.isfinite(values))[:1]:
                fault = f"element {index} of {leaf.name} is {values[index]} at step {step}."
                self._breach("nan", fault, "Find where the NaN or infinity arises, as in 0 / 0.")
        if (
            not {"nan", "space"} & set(self.breaches)
            and observation not in self._env.observation_space
        ):
            fault = (
                f"at step {step}, {observation!r:.120} is outside {self._env.observation_space}."
            )
            self._breach("space", fault, "Give it the space's dtype, or widen the space's bounds.")
