"""A trained policy, as users hold it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from briskrl.acting.player import Player
from briskrl.core.distribution import Steerable
from briskrl.core.errors import InputError, RunError, warn
from briskrl.envs.spaces.actions import write_mask
from briskrl.envs.spaces.codecs import Codec


class Policy:
    """Takes what the environment returns, and gives what its `step` takes. See `briskrl.load`."""

    def __init__(self, player: Player, codec: Codec, trained_with_masks: bool = False) -> None:
        self._player = player
        self._codec = codec
        self._misses_mask = trained_with_masks  # until the user has been warned
        self._is_steerable = isinstance(player.selector.spec.distribution, Steerable)
        self._rng = np.random.default_rng()

    def reset(self) -> None:
        """Call at the start of each episode: it clears memory and stacked observations."""
        self._player.reset()

    def act(
        self,
        observation: Any,
        *,
        mask: Any = None,
        goal: Mapping[str, float] | None = None,
        greedy: bool = True,
    ) -> Any:
        """Returns the likeliest legal action or, with `greedy=False`, one drawn as in training.

        `mask` flags the legal actions. One in `observation["action_mask"]` is found by itself.
        `goal` weighs DFP's measurements by name, in place of the run's own goal.
        """
        codec, player = self._codec, self._player
        codec.check(observation)
        if not (goal is None or isinstance(goal, Mapping)):
            raise InputError('a goal is names with weights, such as {"frags": 1, "ammo": 0.5}.')
        distribution = player.selector.spec.distribution
        if self._is_steerable:
            steered = distribution if goal is None else distribution.toward(goal)
            for name, values in steered.columns().items():
                player.now.columns[name][0, 0] = values
        elif goal is not None:
            raise InputError("only a dfp policy takes a goal.")
        if mask is None and codec.has_mask:
            mask = observation["action_mask"]
        if mask is None and self._misses_mask:
            self._misses_mask = False
            warn(
                "this policy was trained with a mask of legal actions, and `act` has none, so it "
                "may pick illegal ones. Pass it: act(observation, mask=info['action_mask'])."
            )
        player.advance()
        codec.write(observation, player.now.observations, player.now.history, 0)
        if mask is not None and codec.actions.choices:
            write_mask(mask, player.now.mask[0, 0], codec.wrap)
        try:
            return codec.action(player.decide(None if greedy else self._rng))
        except RunError as error:
            raise InputError(str(error).partition(": ")[2]) from None
