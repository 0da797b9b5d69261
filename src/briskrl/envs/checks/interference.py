"""A brief experiment: does playing one instance of an environment disturb another?"""

import math
from itertools import count, islice

import numpy as np

from briskrl.core.arrays import Doubles
from briskrl.core.errors import InputError, RunError
from briskrl.core.protocols import Environment
from briskrl.core.specs import PolicySpec
from briskrl.envs.checks.random_play import RandomPlay

_SECONDS, _FEWEST_MOVES, _MOST_MOVES = 0.1, 4, 40  # of one play
_MOST_NUMBERS = 4096  # of an observation that are compared
_SURENESS = 14  # bits: chance alone gives a finding once in 2 ** 14 trials

DISTURBED = "its instances disturb each other: stepping one changes what another shows"


def disturb_each_other(
    first: Environment,
    second: Environment,
    spec: PolicySpec,
    name: str,
    step_seconds: float,
    longest: int | None,
) -> bool:
    """Plays `first` from one seed again and again: alone, and in turns with `second`.

    They disturb each other if some number is always the same alone, and never that in company.
    So an environment that no seed repeats can be tried too.
    """
    moves = min(max(int(_SECONDS / step_seconds), _FEWEST_MOVES), _MOST_MOVES)

    def play(in_company: bool) -> Doubles:
        first.seed(0)
        second.seed(1)
        ours, theirs = (RandomPlay(env, spec, longest, k) for k, env in enumerate((first, second)))
        rows = []
        with ours.blaming(name):
            for move in islice(ours, moves):
                seen = np.concatenate(move.observation, dtype=np.float64)
                seen = seen[:: -(-len(seen) // _MOST_NUMBERS)]
                rows.append(np.append(seen, (move.reward, move.terminal, move.last)))
                if in_company:
                    theirs.move(theirs.choose())
        numbers: Doubles = np.nan_to_num(np.array(rows))
        return numbers

    alone = play(in_company=False)
    is_suspect = np.ones(alone.shape, bool)
    for turn in count(1):
        # The Thue-Morse order has no period, so one in the environment's own episodes can't match.
        in_company = bool(turn.bit_count() % 2)
        try:
            is_same = play(in_company) == alone
        except (InputError, RunError):
            if not in_company:
                raise
            is_same = np.zeros(alone.shape, bool)  # it may be the company that broke it
        is_suspect &= is_same != in_company
        if not is_suspect.any():
            return False
        if turn >= _SURENESS + math.log2(alone.size):
            break
    return True
