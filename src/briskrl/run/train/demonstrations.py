"""Turns demonstrations into the record that learners read, and learns from them."""

import math
from contextlib import closing
from typing import Any

import numpy as np

from briskrl.acting.feedback import FEEDBACK, UNREWARDED_SHARE, has_feedback, write_feedback
from briskrl.algorithms.agent import Agent
from briskrl.algorithms.cloning import clone
from briskrl.core.arrays import Ints
from briskrl.core.errors import InputError
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import generator
from briskrl.core.specs import COSTS, CRITIC_INPUTS
from briskrl.envs.results import LARGEST_REWARD
from briskrl.envs.spaces import batches
from briskrl.envs.spaces.codecs import Codec
from briskrl.run.display import Display
from briskrl.run.plan.spec import RunSpec
from briskrl.run.train.clock import Clock
from briskrl.storage.demonstrations import Demonstrations
from briskrl.system.machine import usable_memory

_FIRST_LINE, _SECONDS_PER_LINE = 1.0, 5.0  # of progress in cloning


def most_bytes() -> int:
    return usable_memory() // 3


def as_rollout(given: Demonstrations, run_spec: RunSpec) -> Rollout:
    """One column of whole episodes. Raises InputError if they are not of this task."""
    spec, name = run_spec.policy, run_spec.settings.run.demonstrations
    if spec.column_size(COSTS):
        raise InputError(
            "demonstrations have no costs. Clone them first, with --steps 0 and no --cost-limit, "
            "and then go on with --init-from."
        )
    if any(column.name not in (FEEDBACK, CRITIC_INPUTS) for column in spec.columns):
        raise InputError(f"{run_spec.settings.definition.name} can't learn from demonstrations.")
    try:
        return _as_rollout(given, run_spec)
    except InputError as error:
        raise InputError(f"{name} doesn't fit {run_spec.task.name}: {error}") from error


def _as_rollout(given: Demonstrations, run_spec: RunSpec) -> Rollout:
    spec, codec, count = run_spec.policy, Codec(run_spec.task.interface), len(given.terminations)
    if given.ends is None and (spec.memory or spec.stack > 1):
        raise InputError("with memory or stacking, it needs terminations and truncations.")
    ends = np.flatnonzero(np.arange(count) == count - 1 if given.ends is None else given.ends)
    # Each episode's final observation has a row of its own, after its last step.
    rows = np.arange(count) + ends.searchsorted(np.arange(count))
    finals = ends + 1 + np.arange(len(ends))
    shapes = Rollout.shapes(spec, int(finals[-1]), 1).values()
    if sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes) > most_bytes():
        raise InputError(f"its {count:,} steps would take over a third of the usable memory.")

    rollout = Rollout.empty(spec, length=int(finals[-1]), width=1)
    starts = np.concatenate([[0], finals[:-1] + 1])
    rollout.episode_step[:, 0] = np.arange(finals[-1] + 1) - np.repeat(starts, finals + 1 - starts)
    rollout.last[finals, 0], rollout.terminal[finals, 0] = True, given.terminations[ends]
    if not (run_spec.task.interface.actions.leaves or isinstance(given.actions, np.ndarray)):
        raise InputError("its actions have parts, and should be one array.")
    rollout.action[rows, 0] = codec.decoder.encode_all(given.actions)
    rollout.mask[:] = True
    masks = batches.Tree(given.masks) if type(given.masks) is tuple else given.masks
    _write(batches.Tree(given.observations), masks, codec, rollout, rows)
    if given.finals is not None:
        _write(batches.Tree(given.finals), None, codec, rollout, finals)
    else:
        for stored in rollout.observations:
            stored[rollout.history + finals] = stored[rollout.history + finals - 1]
    if codec.critic and CRITIC_INPUTS in rollout.columns:
        stored = rollout.columns[CRITIC_INPUTS]
        codec.critic.write_all(batches.Tree(given.observations), own := stored[rows, 0])
        stored[rows, 0] = own
        stored[finals] = stored[finals - 1]
    if given.rewards is not None:
        if not (is_finite := np.abs(given.rewards) < LARGEST_REWARD).all():
            raise InputError(f"reward {is_finite.argmin()} is not finite.")
        rollout.reward[rows + 1, 0] = run_spec.settings.env.shape_all(given.rewards.astype(float))
    if has_feedback(spec):
        is_shown = generator(0, "feedback").random(rollout.last.shape) >= UNREWARDED_SHARE
        write_feedback(
            rollout, np.arange(rollout.last.size), is_shown & (given.rewards is not None)
        )
    if choices := spec.actions.choices:
        taken = rollout.action[rows, 0, : len(choices)].astype(np.int64)
        taken += np.cumsum(choices) - choices
        if not (is_legal := rollout.mask[rows[:, None], 0, taken].all(1)).all():
            raise InputError(f"action {is_legal.argmin()} is one that its mask forbids.")
    return rollout


def _write(
    observations: batches.Tree, masks: Any, codec: Codec, rollout: Rollout, rows: Ints
) -> None:
    parts = [np.zeros((len(rows), part.size), part.dtype) for part in codec.parts]
    codec.write_all(observations, parts)
    for stored, part in zip(rollout.observations, parts, strict=True):
        if part.dtype.kind == "f" and not (is_finite := np.isfinite(part).all(1)).all():
            raise InputError(f"observation {is_finite.argmin()} is not finite.")
        stored[rollout.history + rows, 0] = part
    if masks is None and codec.has_mask:
        masks = batches.under(observations, "action_mask")
    if masks is not None and codec.actions.choices:
        try:
            codec.masks.write_all(masks, legal := rollout.mask[rows, 0])
        except InputError as error:
            raise InputError(f"in its action masks (`action_masks` or `masks`), {error}") from error
        rollout.mask[rows, 0] = legal


def _clone(steps: Rollout, run_spec: RunSpec, agent: Agent, display: Display, clock: Clock) -> str:
    """Shows progress, and stops when the run's time is up. Returns how it went."""
    run, seconds = run_spec.settings.run, run_spec.settings.limits.seconds or math.inf
    total, due = run.cloning_updates, clock.seconds + _FIRST_LINE
    display.say(f"Cloning the demonstrations, in {total:,} updates.")
    with closing(clone(agent.setup, steps, total, run.cloning_rate)) as progress:
        for done, loss in progress:
            if clock.seconds >= seconds and done < total:
                return (
                    f"The {seconds:g} s ran out after {done:,} of {total:,} updates of cloning, at "
                    f"a loss of {loss:.3g}. To clone in full, give more time, and add --overwrite."
                )
            if clock.seconds >= due:
                due = clock.seconds + _SECONDS_PER_LINE
                display.say(f"Cloning: {done:,} of {total:,} updates | loss {loss:.3g}")
    return f"They were cloned in {total:,} updates, to a loss of {loss:.3g}."


def learn_from(
    given: Demonstrations,
    steps: Rollout,
    run_spec: RunSpec,
    agent: Agent,
    display: Display,
    clock: Clock,
) -> list[str]:
    """Clones, and fills any replay. Returns what the user should be told."""
    run, setup, cells = run_spec.settings.run, agent.setup, steps.steps()
    notes = [
        f"Demonstrations: {len(cells):,} steps in {np.count_nonzero(steps.last):,} episode(s)."
    ]
    if setup.settings.normalize_observations:
        setup.normalizer.add_observations(steps, cells)
    if run.cloning_updates:
        setup.normalizer.keeps_inputs = True
        notes.append(_clone(steps, run_spec, agent, display, clock))
    if not (agent.store and setup.needs.replay):
        return notes
    if given.rewards is None or given.ends is None:
        return [*notes, "They are not in the replay, which needs rewards and terminations."]
    if given.finals is None:
        # Nothing is known to bootstrap a time limit from, so such an episode ends a step sooner.
        # With hindsight all do, since the goal that a last step achieved is not known either.
        is_known = steps.terminal[1:] & (not setup.needs.replay.hindsight)
        steps.last[:-1] |= steps.last[1:] & ~is_known
    agent.clip_rewards(steps)
    agent.store.fill(steps)
    if steps.length > setup.needs.replay.capacity:
        notes.append("The replay holds only some of them. To keep all, raise replay_steps.")
    return notes
