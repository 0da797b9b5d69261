"""What a callback can do to a run: take its policy, and call its environments."""

import ast
import os
import pickle
from pathlib import Path
from time import perf_counter
from typing import Any

import cloudpickle
import numpy as np

from briskrl.acting.policy import Policy
from briskrl.core import secrets
from briskrl.core.arrays import of_policy
from briskrl.core.errors import MALFORMED, InputError
from briskrl.core.protocols import Call
from briskrl.run.checkpoint.policies import Policies, agents_state, policy_state, value_units
from briskrl.run.plan.fingerprint.content import Content
from briskrl.run.plan.prepare import Plan
from briskrl.run.train.loop import Loop
from briskrl.settings import files
from briskrl.storage.saved_policy import save_policy

_LONGEST_KEPT = 10_000  # characters of a call's arguments
_MOST_KEPT = 1000  # calls in order, after which only the latest on each topic is kept
_READERS = ("get_wrapper_attr", "has_wrapper_attr", "get_attr", "has_attr", "render")
_NUMBERED = " #"
_COSTLY = 2e-3  # seconds to look at an environment, above which a reader is checked only once


def _topic(call: Call) -> str:
    """What it sets, such as `set_wrapper_attr gravity`."""
    names = [*(each for each in call.args[:-1] if isinstance(each, str)), *sorted(call.kwargs)]
    return secrets.scrubbed(" ".join([call.name, *names]))


def _as_text(call: Call) -> str:
    """Empty if it can't be kept."""
    with np.printoptions(legacy="1.25"):  # in which a NumPy number reads as a plain one
        text = repr(tuple(call))
    is_secret = secrets.is_secret(_topic(call), (call.args[-1:], call.kwargs))
    return text if len(text) <= _LONGEST_KEPT and not is_secret else ""


class Controls:
    def __init__(self, plan: Plan, loop: Loop) -> None:
        self._plan, self._loop = plan, loop
        self._latest = {
            key.partition(_NUMBERED)[0]: text for key, text in plan.record.calls.items()
        }
        self._readers = set(_READERS)

    def policy(self) -> Policy:
        loop = self._loop
        _, run_spec, layout, *_ = loop.race.leader.planned
        players, parameters = run_spec.players(layout.engine), loop.race.parameters()
        for policy, player in enumerate(players):
            player.selector.adopt(of_policy(policy, parameters))
        policies = Policies(
            players, run_spec.task.interfaces, agents_state(run_spec).get("agents", {})
        )
        units = value_units(run_spec.settings.flat())
        settings, vitals = run_spec.settings, loop.recorder.monitor.vitals
        copied = {name: array.copy() for name, array in parameters.items()}

        def save(folder: str | os.PathLike[str]) -> Path:
            config = files.to_toml(settings.flat(), files.as_saved(settings.env_args))
            return save_policy(policy_state(run_spec, copied)["policy"], config, vitals, folder)

        loop_steps = run_spec.settings.evaluation.loop_steps
        return policies.for_user(units, vitals.has_masks, save, loop_steps)

    def call(self, call: Call) -> list[Any]:
        """It changes the task if the evaluation's environment is not the same afterwards."""
        if not isinstance(call.name, str) or call.name.startswith("_"):
            raise InputError(f"progress.call takes a public method's name: got {call.name!r:.80}.")
        topic, text, message = _topic(call), _as_text(call), _pickled(call)
        if call.name in self._readers:
            return self._send(message)
        started, before = perf_counter(), Content(self._plan.instance, is_instance=True)
        is_costly, results = perf_counter() - started > _COSTLY, self._send(message)
        after = Content(self._plan.instance, is_instance=True)
        is_setter = call.name.startswith("set") or all(result is None for result in results)
        # A call may also reach what can't be seen from here, such as a simulator's own process.
        is_new = bool(call.args or call.kwargs) and not (text and text == self._latest.get(topic))
        is_hidden = is_new and not after.is_whole
        if before.parts != after.parts or (is_hidden and is_setter):
            self._record(f"{topic}{_NUMBERED}{len(self._plan.record.calls)}", text, message)
            if not self._plan.run_spec.settings.has_held_out:  # which no call reaches
                self._loop.selection.change_task(text)
        elif is_hidden and text:
            self._record(topic, text, message)
        elif is_costly and not is_setter:
            self._readers.add(call.name)
        return results

    def repeat_calls(self) -> list[str]:
        """For a resumed run. Returns what could not be brought back, in words."""
        lost = {}
        for key, text in self._plan.record.calls.items():
            topic = key.partition(_NUMBERED)[0]
            try:
                message = _pickled(Call(*ast.literal_eval(text)))
            except (SyntaxError, *MALFORMED):
                lost[topic] = (
                    f"progress.call for {topic!r:.80}, whose arguments were not plain data"
                )
            else:
                self._send(message)
                self._loop.pool.repeat(key, message)
        return list(lost.values())

    def _record(self, key: str, text: str, message: bytes) -> None:
        calls, topic = self._plan.record.calls, key.partition(_NUMBERED)[0]
        key = key if text and len(calls) < _MOST_KEPT else topic
        calls.pop(key, None)
        calls[key] = self._latest[topic] = text
        self._loop.pool.repeat(key, message)

    def _send(self, message: bytes) -> list[Any]:
        # Evaluation's goes first, so that a slip raises here, and ends no worker.
        if not self._plan.instances.is_shared:
            self._plan.candidates[0].env.call(pickle.loads(message))
        return [each for reply in self._loop.pool.call(message) for each in reply]


def _pickled(call: Call) -> bytes:
    try:
        message: bytes = cloudpickle.dumps(call)
    except Exception as error:  # pickling runs the user's own code, which may raise anything
        raise InputError(f"the arguments of {call.name} can't be sent: {error}") from error
    return message
