"""Which of a Doom scenario's buttons are pressed together."""

import itertools
from collections.abc import Sequence

Press = dict[str, float]

# Of each axis, at most one button is held. An analogue control stands in where there is no button.
_MOVES = (
    (("MOVE_FORWARD", "MOVE_BACKWARD"), "MOVE_FORWARD_BACKWARD_DELTA", 25.0),
    (("MOVE_LEFT", "MOVE_RIGHT"), "MOVE_LEFT_RIGHT_DELTA", 24.0),
    (("TURN_LEFT", "TURN_RIGHT"), "TURN_LEFT_RIGHT_DELTA", 3.5),  # degrees a frame
)
_NUDGE = 2.0  # for the other analogue controls


def combinations(buttons: Sequence[str]) -> tuple[tuple[float, ...], ...]:
    """Moving, strafing, turning, running and shooting combine. Other buttons are pressed alone.

    Each action has a value for each of `buttons`, and the first presses none.
    """
    axes: list[list[Press]] = []
    for pair, analogue, amount in _MOVES:
        ways = [{name: 1.0} for name in pair if name in buttons]
        if not ways and analogue in buttons:
            ways = [{analogue: -amount}, {analogue: amount}]
        axes.append([{}, *ways])
    presses = [a | b | c for a, b, c in itertools.product(*axes)]
    if "SPEED" in buttons:
        presses += [press | {"SPEED": 1.0} for press in presses if press]
    if "ATTACK" in buttons:
        presses += [press | {"ATTACK": 1.0} for press in presses]

    # STRAFE alone does nothing: it makes the turning buttons strafe.
    spoken_for = {"STRAFE", *(analogue for _, analogue, _ in _MOVES), *itertools.chain(*presses)}
    for name in buttons:
        if name not in spoken_for:
            presses += [{name: x} for x in ((-_NUDGE, _NUDGE) if "DELTA" in name else (1.0,))]
    return tuple(tuple(press.get(name, 0.0) for name in buttons) for press in presses)
