"""A trained policy, as users hold it."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from briskrl.acting.player import Player
from briskrl.acting.resizing import resized
from briskrl.core.arrays import Doubles
from briskrl.core.distribution import Estimates, Steerable
from briskrl.core.errors import InputError, RunError, unknown, warn
from briskrl.core.specs import CRITIC_INPUTS
from briskrl.envs.spaces import batches, sets
from briskrl.envs.spaces.codecs import Codec
from briskrl.envs.task import EnvSettings
from briskrl.kernels.value_rescaling import unscale

_MOST_SIZES = 64  # of its sets, for which a policy keeps a copy
_OFFERED_BY = {
    "probabilities": "every built-in algorithm but dfp has them, for discrete actions",
    "value": "every built-in algorithm but dfp has one",
    "q_values": "dqn, pqn, apex and r2d2 have them",
}


class ValueUnits(NamedTuple):
    """The settings that stand between a value that was learned and the environment's rewards."""

    reward_scale: float = 1.0
    rescale_values: bool = False
    reward_clip: float | None = None
    reward_squash: Literal["soft_asymmetric"] | None = None


class Policy:
    """Takes what the environment returns, and gives what its `step` takes. See `briskrl.load`."""

    def __init__(
        self,
        player: Player,
        codec: Codec,
        units: ValueUnits | None,
        trained_with_masks: bool,
        agents: "Mapping[str, Policy] | None" = None,
        is_shared: bool = True,
        saver: Callable[[str | os.PathLike[str]], Path] | None = None,
        loop_steps: int | None = None,
    ) -> None:
        """Each of its `agents` has a policy that follows it alone. They may share their weights."""
        spec = player.selector.spec
        self._agents = agents or {}
        self._needs_agent = bool(agents and (spec.memory or spec.stack > 1 or not is_shared))
        self._player, self._saver = player, saver
        self._batch: Player | None = None
        self._codec = codec
        self._sizes: dict[tuple[int, ...], Policy] = {}
        self._units = units
        self._misses_mask = trained_with_masks  # until the user has been warned
        self._is_steerable = isinstance(player.selector.spec.distribution, Steerable)
        self._rng = np.random.default_rng()
        self._loop_steps = loop_steps
        player.break_loops(loop_steps)

    def reset(self) -> None:
        """Call at the start of each episode: it clears memory and stacked observations."""
        self._player.reset()
        self._batch = None
        for own in self._agents.values():
            own.reset()

    def act(
        self,
        observation: Any,
        *,
        mask: Any = None,
        goal: Mapping[str, float] | None = None,
        greedy: bool = True,
        agent: Any = None,
        reward: float | None = None,
    ) -> Any:
        """Returns the likeliest legal action or, with `greedy=False`, one drawn as in training.

        With `loop_steps`, as on Atari, a greedy policy that sees nothing new tries random actions.
        `mask` flags the legal actions. One in `observation["action_mask"]` is found by itself.
        `goal` weighs DFP's measurements by name, in place of the run's own goal.
        `agent` says whose observation it is, where there are several.
        `reward` is what the last action earned. A policy with memory may do better for knowing it.
        """
        if (own := self._of(agent)._sized_for(observation, mask)) is not self:
            return own.act(observation, mask=mask, goal=goal, greedy=greedy, reward=reward)
        self._show(self._player, observation, mask, goal, reward)
        return self._codec.action(self._decide(self._player, greedy))

    def act_batch(
        self,
        observations: Any,
        *,
        masks: Any = None,
        goal: Mapping[str, float] | None = None,
        greedy: bool = True,
        starts: Any = None,
        agent: Any = None,
        rewards: Any = None,
    ) -> Any:
        """As `act`, for a sequence of observations. Returns an array with an action for each.

        Actions that are dicts or tuples come as one of those, with an array for each part.
        With memory or stacking, each place in the batch is one environment, which is followed from
        call to call. `starts` flags those whose observation begins an episode.
        """
        if (own := self._of(agent)) is not self:
            return own.act_batch(
                observations, masks=masks, goal=goal, greedy=greedy, starts=starts, rewards=rewards
            )
        codec, observations = self._codec, batches.of(observations)
        if codec.sole_key is not None and len(observations) and self._is_bare(observations[0]):
            observations = batches.of({codec.sole_key: np.asarray(observations)})
        if not len(observations):
            return codec.decoder.decode_all(np.zeros((0, codec.actions.size), np.float32))
        if codec.sets:
            flags = [None] * len(observations) if masks is None else masks
            own = self._with_rows(np.max([*map(self._rows_for, observations, flags)], 0).tolist())
            if own is not self:
                return own.act_batch(observations, masks=masks, goal=goal, greedy=greedy)
        player = self._batch_player(len(observations))
        if starts is not None:
            if np.shape(starts) != (len(observations),):
                raise InputError(f"starts needs {len(observations)} flags: one for each.")
            player.reset(np.asarray(starts, bool))
        if masks is None and codec.has_mask:
            masks = batches.under(observations, "action_mask")
        self._advance(player, masks, goal, rewards)
        codec.write_all(observations, [stored[-1] for stored in player.now.observations])
        if masks is not None and codec.actions.choices:
            codec.masks.write_all(masks, player.now.mask[0])
        self._decide(player, greedy)
        return codec.decoder.decode_all(player.now.action[0])

    def probabilities(self, observation: Any, *, mask: Any = None, agent: Any = None) -> Doubles:
        """Of each discrete action, laid out as a mask is. An illegal one has 0.

        Like `value` and `q_values`, it sees the observation as `act` now would, and moves nothing.
        """
        own = self._of(agent)._sized_for(observation, mask)
        each = own._estimate("probabilities", observation, mask)
        return np.bincount(own._own_actions(len(each)), weights=each).astype(np.float64)

    def value(self, observation: Any, *, mask: Any = None, agent: Any = None) -> float:
        """The discounted return that it expects from here, in units of reward.

        This is the critic's, so the observation needs any keys that are for the critic alone.
        """
        own, shown = self._of(agent)._sized_for(observation, mask), None
        if (critic := own._codec.critic) and own._player.selector.spec.column_size(CRITIC_INPUTS):
            if not (isinstance(observation, Mapping) and observation.keys() >= {*critic.keys}):
                keys = ", ".join(map(repr, critic.keys))
                raise InputError(f"the critic needs an observation with the key(s) {keys:.200}.")
            shown = critic.read(observation)
        return own._in_rewards(own._estimate("value", observation, mask, shown))

    def q_values(self, observation: Any, *, mask: Any = None, agent: Any = None) -> Doubles:
        """The discounted return after each discrete action. An illegal one has minus infinity."""
        own = self._of(agent)._sized_for(observation, mask)
        each = own._estimate("q_values", observation, mask).tolist()
        values = np.full(own._codec.wrap or len(each), -np.inf)
        np.maximum.at(values, own._own_actions(len(each)), [*map(own._in_rewards, each)])
        return values

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Keeps it where `load`, `eval` and `export` can open it. It replaces one saved there."""
        assert self._saver
        return self._saver(folder)

    def _sized_for(self, observation: Any, mask: Any) -> "Policy":
        return self._with_rows(self._rows_for(observation, mask)) if self._codec.sets else self

    def _rows_for(self, observation: Any, mask: Any) -> tuple[int, ...]:
        codec = self._codec
        if codec.sole_key is not None and self._is_bare(observation):
            observation = {codec.sole_key: observation}
        if mask is None and codec.has_mask and isinstance(observation, Mapping):
            mask = observation.get("action_mask")
        return sets.rows_for(codec.interface, observation, mask)

    def _with_rows(self, rows: Sequence[int]) -> "Policy":
        """The same policy, for sets with that many rows."""
        old, key = self._codec.interface, tuple(rows)
        if key == sets.rows_of(old):
            return self
        if key not in self._sizes:
            if len(self._sizes) >= _MOST_SIZES:
                del self._sizes[next(iter(self._sizes))]
            player = resized(self._player, old, new := sets.resized(old, key))
            self._sizes[key] = Policy(player, Codec(new), self._units, self._misses_mask)
        return self._sizes[key]

    def _is_bare(self, observation: Any) -> bool:
        """Whether it is the value of the one key that the policy sees."""
        return not (isinstance(observation, Mapping) and self._codec.sole_key in observation)

    def _of(self, agent: Any) -> "Policy":
        if agent is None:
            if self._needs_agent:
                raise InputError(f"say who acts, by agent=...: {', '.join(self._agents):.300}.")
            return self
        if not self._agents:
            raise InputError("this policy was trained on a single agent, and takes no `agent`.")
        if str(agent) not in self._agents:
            raise unknown("agent", str(agent), self._agents)
        return self._agents[str(agent)]

    @functools.cached_property
    def _shadow(self) -> Player:
        """Looks at an observation in the player's place, whose memory must stay as it is."""
        return self._player.widened(1)

    def _estimate(self, name: str, observation: Any, mask: Any, critic_inputs: Any = None) -> Any:
        self._shadow.follow(self._player)
        self._show(self._shadow, observation, mask)
        self._decide(self._shadow)
        found = self._shadow.estimates(critic_inputs)
        if getattr(found, name) is None:
            has = " and ".join(key for key in Estimates._fields if getattr(found, key) is not None)
            instead = f" This one has {has}." if has else ""
            raise InputError(f"this policy has no {name}: {_OFFERED_BY[name]}.{instead}")
        return getattr(found, name)

    def _own_actions(self, outputs: int) -> Any:
        """With `action_outputs`, several outputs stand for one action."""
        return np.arange(outputs) % (self._codec.wrap or outputs)

    def _in_rewards(self, output: float) -> float:
        if self._units is None:
            raise InputError("values need the run's config.toml, which can't be read.")
        mean, deviation = self._player.selector.scaling.value.tolist()
        if self._units.rescale_values and math.isfinite(output):
            output = unscale(output)
        return float(output * deviation + mean) / self._units.reward_scale

    def _batch_player(self, width: int) -> Player:
        spec, known = self._player.selector.spec, self._batch
        if known and known.now.width == width:
            return known
        if known and (spec.memory or spec.stack > 1):
            raise InputError(
                f"this policy remembers a batch of {known.now.width} environments, and this one "
                f"has {width}. Call reset() first."
            )
        self._batch = self._player.widened(width)
        self._batch.break_loops(self._loop_steps)
        return self._batch

    def _show(
        self,
        player: Player,
        observation: Any,
        mask: Any,
        goal: Mapping[str, float] | None = None,
        reward: Any = None,
    ) -> None:
        codec = self._codec
        if codec.sole_key is not None and self._is_bare(observation):
            observation = {codec.sole_key: observation}
        codec.check(observation)
        if mask is None and codec.has_mask:
            mask = observation["action_mask"]
        self._advance(player, mask, goal, reward)
        codec.write(observation, player.now.observations, player.now.history, 0)
        if mask is not None and codec.actions.choices:
            codec.masks.write(mask, player.now.mask[0, 0])

    def _advance(
        self, player: Player, mask: Any, goal: Mapping[str, float] | None, rewards: Any
    ) -> None:
        if not (goal is None or isinstance(goal, Mapping)):
            raise InputError('a goal is names with weights, such as {"frags": 1, "ammo": 0.5}.')
        distribution = player.selector.spec.distribution
        if self._is_steerable:
            steered = distribution if goal is None else distribution.toward(goal)
            for name, values in steered.columns().items():
                player.now.columns[name][0] = values
        elif goal is not None:
            raise InputError("only a dfp policy takes a goal.")
        if mask is None and self._misses_mask:
            self._misses_mask = False
            warn(
                "this policy was trained with a mask of legal actions, and `act` has none, so it "
                "may pick illegal ones. Pass it: act(observation, mask=...), from "
                "info['action_mask'] or env.action_masks()."
            )
        player.advance(self._shaped(rewards, player.now.width))

    def _shaped(self, rewards: Any, count: int) -> Doubles | None:
        if rewards is None or self._units is None:
            return None
        numbers = np.ravel(rewards)
        if (
            numbers.dtype.kind not in "biuf"
            or len(numbers) != count
            or not np.isfinite(numbers).all()
        ):
            raise InputError(
                f"there must be one finite reward for each observation: got {rewards!r:.80}."
            )
        scale, _, clip, squash = self._units
        rules = EnvSettings(reward_scale=scale, reward_clip=clip, reward_squash=squash)
        return rules.shape_all(numbers.astype(np.float64))

    def _decide(self, player: Player, greedy: bool = True) -> list[float]:
        try:
            return player.decide(None if greedy else self._rng)
        except RunError as error:
            place, _, cause = str(error).partition(": ")
            which = f"{place.partition(',')[0]} of the batch: " * (player.now.width > 1)
            raise InputError(which + cause) from None
