"""What a callback can do to a run: take its policy, and call its environments."""

import ast
import pickle
from typing import Any

import cloudpickle
import numpy as np

from briskrl.acting.policy import Policy
from briskrl.core.errors import MALFORMED, InputError
from briskrl.core.policies import of_policy
from briskrl.core.protocols import Call
from briskrl.run.loop import Loop
from briskrl.run.prepare import Plan
from briskrl.run.saved import Policies, agents_state, value_units

_LONGEST_KEPT = 10_000  # characters of a call's arguments


def _topic(call: Call) -> str | None:
    """A later call on one topic overrides an earlier. One with no arguments sets nothing."""
    names = [*(each for each in call.args[:-1] if isinstance(each, str)), *sorted(call.kwargs)]
    return " ".join([call.name, *names]) if call.args or call.kwargs else None


def _as_text(call: Call) -> str:
    with np.printoptions(legacy="1.25"):  # in which a NumPy number reads as a plain one
        text = repr(tuple(call))
    return text if len(text) <= _LONGEST_KEPT else ""


class Controls:
    def __init__(self, plan: Plan, loop: Loop) -> None:
        self._plan, self._loop = plan, loop

    def policy(self) -> Policy:
        recipe, loop = self._plan.recipe, self._loop
        players, parameters = recipe.players(self._plan.layout.engine), loop.team.parameters()
        for policy, player in enumerate(players):
            player.selector.adopt(of_policy(policy, parameters))
        policies = Policies(players, recipe.task.interfaces, agents_state(recipe).get("agents", {}))
        units = value_units(recipe.settings.flat())
        return policies.for_user(units, has_masks=loop.recorder.monitor.vitals.has_masks)

    def call(self, call: Call) -> list[Any]:
        results, calls = self._send(call), self._plan.record.calls
        if topic := _topic(call):
            text, before = _as_text(call), calls.pop(topic, None)
            calls[topic] = text
            if text != before:  # the task has changed, so older scores no longer compare
                self._loop.selection.outdate_best()
        return results

    def repeat_calls(self) -> list[str]:
        """For a resumed run. Returns what could not be brought back, in words."""
        lost = []
        for topic, text in self._plan.record.calls.items():
            try:
                call = Call(*ast.literal_eval(text))
            except (SyntaxError, *MALFORMED):
                lost.append(f"progress.call for {topic!r:.80}, whose arguments were not plain data")
            else:
                self._send(call)
        return lost

    def _send(self, call: Call) -> list[Any]:
        if not isinstance(call.name, str) or call.name.startswith("_"):
            raise InputError(f"progress.call takes a public method's name: got {call.name!r:.80}.")
        try:
            message = cloudpickle.dumps(call)
        except Exception as error:  # pickling runs the user's own code, which may raise anything
            raise InputError(f"the arguments of {call.name} can't be sent: {error}") from error
        # Evaluation's goes first, so that a slip raises here, and ends no worker.
        if not self._plan.instances.is_shared:
            self._plan.env.call(pickle.loads(message))
        return [each for reply in self._loop.pool.call(message, _topic(call)) for each in reply]
