"""Schedules are functions of the step count, so they have no state to lose."""


def decay(start: float, floor: float, steps: int, horizon: int) -> float:
    """Falls linearly from `start` to `floor * start` over `horizon` steps, and stays there."""
    return start * (1 - (1 - floor) * min(steps / horizon, 1.0))


def ramp(start: float, end: float, steps: int, span: float) -> float:
    return end if steps >= span else start + (end - start) * steps / span
