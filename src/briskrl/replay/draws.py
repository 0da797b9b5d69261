"""Where a kernel puts the minibatches that it draws from the replay."""

from typing import NamedTuple

from briskrl.kernels.pointers import DoubleMatrix, Indices, Matrix, Table


class Draws(NamedTuple):
    """The arrays that a learner's stages are bound to, and that each update's draw fills."""

    cells: Table  # [updates, minibatch]
    later: Table  # that the returns bootstrap from
    returns: DoubleMatrix  # these three have all the cells, end to end
    discounts: DoubleMatrix
    action: Matrix  # which may have no columns
    actor_cells: Table
    actor_turns: Indices  # for each update, its row of `actor_cells`, or -1
