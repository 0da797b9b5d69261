"""The rows of numbers that updates report."""

import numpy as np

from briskrl.core.arrays import Doubles


def with_columns(rows: Doubles, *values: float) -> Doubles:
    """Adds the same numbers to the end of every row."""
    wider = np.empty((len(rows), rows.shape[1] + len(values)))
    wider[:, : rows.shape[1]], wider[:, rows.shape[1] :] = rows, values
    return wider
