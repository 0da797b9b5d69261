"""Brief random play that shows how long a task's sets get, and whether its action picks a row."""

import itertools
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from briskrl.core.arrays import Bools
from briskrl.core.errors import InputError
from briskrl.core.protocols import Environment
from briskrl.core.specs import MOST_ROWS
from briskrl.envs.checks.random_play import RandomPlay
from briskrl.envs.spaces import sets
from briskrl.envs.spaces.codecs import Interface, spec_without_network
from briskrl.envs.task import EnvSettings

_STEPS, _UNMASKED_STEPS = 300, 100

_MOST_UNSEEN_CHOICES = 2  # past the longest Sequence, that are taken for extra ones


class SetsTrial(NamedTuple):
    """The first three have an entry for each set."""

    longest: tuple[int, ...] = ()
    has_padding: tuple[bool, ...] = ()
    # The first choice that the environment's mask allowed, though its row was not there.
    first_rowless: tuple[int | None, ...] = ()
    has_mask: bool = False
    takes_any_choice: bool = True  # or it raises an error if a choice has no row


def try_sets(env: Environment, interface: Interface, longest: int | None) -> SetsTrial:
    """`interface` has no pointer. So that no choice lacks a row, it picks from the largest set."""
    spec, rng = spec_without_network(interface), np.random.default_rng(0)
    assert spec.sets
    play, masks, seen = RandomPlay(env, spec, longest), [], list[list[Any]]()
    is_discrete, action = spec.actions.kind == "discrete", play.choose()
    env.seed(0)
    with suppress(Exception):  # a later trial will meet it too, and say where
        for _ in range(_STEPS):
            move, action = play.move(action), play.choose()
            real = [move.observation[-1][x.span].reshape(x.rows, -1).any(1) for x in spec.sets.each]
            if not move.last:  # whose mask may not be the environment's own
                seen.append(real)
                masks.append(play.mask.copy())
            if is_discrete and play.mask.all():
                rows = np.flatnonzero(max(seen[-1], key=np.sum)[: len(play.mask)])
                action = [float(rng.choice(rows)) if len(rows) else 0.0]
    takes_any_choice, has_mask = False, not np.all(masks)
    with suppress(Exception):
        moves = itertools.islice(RandomPlay(env, spec, longest), _UNMASKED_STEPS)
        takes_any_choice = bool([*moves])
    each = [np.array(rows) for rows in zip(*seen, strict=True)]
    return SetsTrial(
        longest=tuple(int(rows.sum(1).max()) for rows in each),
        has_padding=tuple(not rows.all() for rows in each),
        first_rowless=tuple(_first_rowless(np.array(masks), x) if has_mask else None for x in each),
        has_mask=has_mask,
        takes_any_choice=takes_any_choice,
    )


def _first_rowless(legal: Bools, real: Bools) -> int | None:
    legal[:, : real.shape[1]] &= ~real[:, : legal.shape[1]]
    return next(iter(np.flatnonzero(legal.any(0)).tolist()), None)


def settle(interface: Interface, trial: SetsTrial, settings: EnvSettings) -> Interface:
    """Gives each Sequence its room, and finds any pointer. `interface` is as it was tried."""
    actions, count = interface.actions, len(interface.sets)
    leaves = [interface.leaves[number] for number in interface.sets]
    longest, rowless = trial.longest or (0,) * count, trial.first_rowless or (None,) * count
    rows = [
        settings.max_rows or sets.room_for(most) if x.is_sequence else x.shape[0]
        for x, most in zip(leaves, longest, strict=True)
    ]
    can_point = len(actions.counts) == 1 and not (actions.shape or actions.leaves or actions.wrap)
    options = []
    for k, leaf in enumerate(leaves if can_point and settings.pointer is not False else ()):
        choices, first = actions.counts[0], rowless[k]
        extra = choices - rows[k]
        if leaf.is_sequence and settings.extra_choices is not None:
            extra = settings.extra_choices
        elif leaf.is_sequence and trial.has_mask:
            extra = 0 if first is None else choices - first
        elif leaf.is_sequence:
            extra = choices - longest[k]
            extra *= trial.takes_any_choice and extra <= _MOST_UNSEEN_CHOICES and longest[k] > 0
        own = choices - extra
        fits = 0 <= extra <= sets.MOST_EXTRA_CHOICES and max(longest[k], 1) <= own <= MOST_ROWS
        # With no trial, nothing says how long a Sequence gets.
        is_likely = (first is None or first >= own) and (trial.longest or not leaf.is_sequence)
        if fits and (settings.pointer or is_likely):
            is_first = leaf.key in (settings.entities or ())[:1]
            options.append(
                (not is_first, choices - (longest[k] if leaf.is_sequence else own), k, own)
            )
    if settings.pointer and not options:
        raise InputError(
            "pointer=true needs a Discrete action with a choice for each row of a set, and up to "
            f"{sets.MOST_EXTRA_CHOICES} more."
        )
    pointer = None
    if options:
        *_, pointer, own = min(options)  # the first that is named, or else the nearest in size
        rows[pointer] = own
    return replace(sets.resized(interface, rows), pointer=pointer)
