"""The last action and reward, as inputs to a network with memory (Espeholt et al. 2018).

They are a column of the record: each choice one-hot, any real numbers, the reward, and a flag for
whether the reward is known. A caller of `Policy.act` need not pass rewards, so a share of the
training episodes is played without them.
"""

import math

import numpy as np

from briskrl.core.arrays import Bools, Floats, Ints
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec, Column, ModelSpec
from briskrl.kernels.jit import kernel

FEEDBACK = "feedback"
UNREWARDED_SHARE = 0.25  # of training episodes
# The flag's value. At 1, a network sometimes learned its task only where the flag was set.
REWARD_KNOWN = 0.125


def column_for(actions: ActionSpec) -> Column:
    return Column(name=FEEDBACK, size=actions.outputs + 2, is_input=True)


def has_feedback(spec: ModelSpec) -> bool:
    return any(column.name == FEEDBACK for column in spec.columns)


def write_feedback(rollout: Rollout, cells: Ints, is_shown: Bools) -> None:
    """`is_shown` flags each cell of the rollout, and counts at an episode's second.

    A rollout of one row is a player's. It holds the action before, and its flags always count.
    """
    column = rollout.columns[FEEDBACK]
    fill(
        column.reshape(-1, column.shape[2]),
        rollout.by_cell.action,
        rollout.reward.ravel(),
        rollout.episode_step.ravel(),
        is_shown.ravel(),
        np.array(rollout.spec.actions.choices, np.int64),
        cells,
        rollout.width if rollout.length else 0,
    )


@kernel
def fill(
    feedback: Floats,
    action: Floats,
    reward: Floats,
    episode_step: Ints,
    is_shown: Bools,
    choices: Ints,
    cells: Ints,
    back: int,
) -> None:
    """The step before a cell is `back` cells before it. A first row came with its own."""
    for cell in cells:
        own, before = feedback[cell], cell - back
        if not episode_step[cell]:
            own[:] = 0
        elif before >= 0:
            is_known = (
                feedback[before, -1] > 0 if back and episode_step[cell] > 1 else is_shown[cell]
            )
            own[:], start = 0, 0
            for k in range(len(choices)):
                own[start + int(action[before, k])] = 1
                start += choices[k]
            for k in range(len(choices), action.shape[1]):
                own[start + k - len(choices)] = min(max(action[before, k], -1), 1)
            if is_known:
                own[-2] = math.copysign(math.log1p(abs(reward[cell])), reward[cell])
                own[-1] = REWARD_KNOWN
