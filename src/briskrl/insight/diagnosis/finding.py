"""One thing that a diagnosis says."""

from typing import NamedTuple

from briskrl.insight.history import History


class Finding(NamedTuple):
    code: str
    evidence: str
    advice: str


def lower_rate(history: History, by: int) -> str:
    if rate := history.number("learning_rate", 0):
        return f"--set learning_rate={min(rate / by, 1e-3):.2g} (it is {rate:g})"
    return "a lower learning rate"


def more_exploration(history: History) -> str:
    if "longest_hold" not in history.settings:
        return "hold each random move for several steps"
    if history.number("longest_hold", 1) > 1:
        return "start episodes nearer to it"
    return "hold random moves: --set longest_hold=32"
