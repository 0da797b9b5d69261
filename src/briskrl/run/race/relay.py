"""A worker for a race: it has an actor for each candidate, and they share its environments."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from briskrl.acting.actor import Actor, Report, call_each, callers_of
from briskrl.core.arrays import Arrays, Shapes, State, for_policy, of_policy, together
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs.unscaled import Unscaled
from briskrl.run.plan.spec import RunSpec

TURN = "turn"
"""In an order: the number of the candidate that is to play, and of the turn."""


class Share(NamedTuple):
    """One candidate's part in one worker."""

    run_spec: RunSpec
    engine: str
    numbers: list[int]  # of its environments here, which may be none


def order_for(candidate: int, turn: int, order: Arrays) -> Arrays:
    return for_policy(candidate, order) | {TURN: np.array([candidate, turn])}


class Relay:
    def __init__(self, shares: Sequence[Share], life: int = 0, first: Any = None) -> None:
        """`life` and `first` are as `RunSpec.actor` has them."""
        # Instances are made for scaled actions, unless no candidate has those.
        maker = max((each.run_spec for each in shares), key=lambda s: s.settings.env.scale_actions)
        self._seed, self._life, self._turn = maker.settings.run.seed, life, -1
        self._actors: dict[int, Actor] = {}
        self.idle: set[str] = set()  # the arrays that the latest order has no use for
        with ExitStack() as stack:
            numbers = sorted({number for share in shares for number in share.numbers})
            made_here = maker.instances(numbers, first, stack)
            for candidate, (run_spec, engine, own) in enumerate(shares):
                envs = {number: made_here[number] for number in own if number in made_here}
                actions, made = run_spec.task.interface.actions, maker.task.interface.actions
                if actions != made and not run_spec.settings.is_compiled:
                    envs = {number: Unscaled(env, made) for number, env in envs.items()}
                if envs:
                    self._actors[candidate] = run_spec.actor_on(envs, engine)
            self.close = stack.pop_all().close
        self._playing = next(iter(self._actors.values()))
        self._shapes = [
            self._actors[k].shapes() if k in self._actors else {} for k in range(len(shares))
        ]

    def shapes(self) -> Shapes:
        return together(self._shapes) | {TURN: ((2,), "int64")}

    def work(self, arrays: Arrays) -> Report:
        candidate, turn = arrays[TURN].tolist()
        if turn != self._turn:
            self._take_turn(candidate, turn)
            is_first = not (turn or self._life)  # it starts as it would alone
            drawn = draw_seed(generator(self._seed, "turns", turn, self._life))
            self._playing.reset(self._seed if is_first else drawn)
        return self._playing.work(of_policy(candidate, arrays))

    def _take_turn(self, candidate: int, turn: int) -> None:
        self._playing, self._turn = self._actors[candidate], turn
        self.idle = {*together(s if k != candidate else {} for k, s in enumerate(self._shapes))}

    def call(self, message: Any) -> list[Any]:
        each = (callers_of(actor.env) for actor in self._actors.values())
        return call_each({n: caller for own in each for n, caller in own.items()}, message)

    def state(self) -> State:
        return self._playing.state() if self._turn >= 0 else {}

    def restore(self, state: State) -> int:
        candidate, turn = state[TURN]
        if candidate not in self._actors:
            return 0
        self._take_turn(candidate, turn)
        self._playing.reset(state["seed"])
        return self._playing.restore(state)
