"""A learner in a run, with what every learner gets for free: batching, normalising and saving."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from briskrl.algorithms.definition import Algorithm, learner_fault
from briskrl.algorithms.experience import Experience
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Arrays, Doubles, State
from briskrl.core.errors import InputError, RunError
from briskrl.core.protocols import Explorer, Stateful
from briskrl.core.rollout import Rollout, require_sound

_OUR_KEYS = {"engine", "normalizer", "generator", "waiting", "learner", "team", "multipliers"}


class Trajectories:
    """A trajectory is one environment's column of a rollout."""

    def __init__(self, batch: Rollout) -> None:
        self.versions = np.zeros(batch.width, np.int64)  # of the weights that played each
        self._batch = batch
        self._filled = 0

    def add(self, rollout: Rollout) -> Iterator[Rollout]:
        """Yields the batch each time that it is full."""
        batch, taken = self._batch, 0
        while count := min(rollout.width - taken, batch.width - self._filled):
            place = slice(self._filled, self._filled + count)
            for name, array in batch.arrays.items():
                array[:, place] = rollout.arrays[name][:, taken : taken + count]
            self.versions[place] = rollout.version
            taken, self._filled = taken + count, place.stop % batch.width
            if not self._filled:
                batch.version = float(self.versions.mean())
                yield batch

    def state(self) -> State:
        return {"arrays": self._batch.arrays, "versions": self.versions, "filled": self._filled}

    def restore(self, state: State) -> None:
        require_sound(state["arrays"], self._batch.spec.actions.choices)
        for name, array in self._batch.arrays.items():
            if array.size:
                array[:] = state["arrays"][name]
        self.versions[:] = state["versions"]
        self._filled = int(state["filled"]) % self._batch.width


class Agent:
    def __init__(self, algorithm: Algorithm, setup: Setup) -> None:
        self.setup = setup
        self.learner = algorithm.learner(setup)
        fault = learner_fault(type(self.learner))
        if not isinstance(getattr(self.learner, "signals", None), tuple | list):
            fault = "its learner has no `signals`, a tuple that names what `learn` returns"
        if fault:
            raise InputError(f"the algorithm {algorithm.name} is not complete: {fault}.")
        self.signals = tuple(self.learner.signals)
        store = getattr(self.learner, "store", None)
        self.store = store if isinstance(store, Experience) else None
        # Whichever sets epsilon: the store, or a learner that has none.
        self.explorer = next(
            (x for x in (self.store, self.learner) if isinstance(x, Explorer)), None
        )
        self._waiting = None
        if width := setup.needs.batch_width:
            self._waiting = Trajectories(
                Rollout.empty(setup.spec, setup.shape.rollout_length, width)
            )

    def clip_rewards(self, rollout: Rollout) -> None:
        """Only outliers, and only if the scale of values follows the rewards."""
        if getattr(self.setup.settings, "normalize_values", False):
            self.setup.normalizer.reward_outliers.clip(rollout)

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        """Returns a row of `signals` for each update made. `steps` came before this rollout."""
        if self.store:  # which has had the rollout already
            return self._rows(rollout, steps)
        rows = [np.empty((0, len(self.signals)))]
        setup, normalizes = self.setup, self.setup.settings.normalize_observations
        for batch in self._waiting.add(rollout) if self._waiting else (rollout,):
            if not len(cells := batch.steps()):
                continue
            is_unscaled = normalizes and setup.normalizer.needs_observations
            if not (is_unscaled and setup.needs.skips_first_rollout):
                rows.append(self._rows(batch, steps))
            if normalizes:  # after learning, which must see each observation as the actor saw it
                setup.normalizer.add_observations(batch, cells)
        return np.concatenate(rows)

    def start(self, steps: int) -> Callable[[], Doubles] | None:
        """Begins the updates, if any, that go on while a rollout is played.

        The function that it returns completes them, and gives their signals. Nothing else of the
        agent's may be used until then.
        """
        learner: Any = self.learner
        finish: Callable[[], Doubles] | None = None
        if self.store and self.store.interleaving:
            finish = learner.interleave(self.store.interleaving, steps)
        elif self.setup.needs.learns_while_acting:
            finish = learner.start(steps)
        return finish

    def _rows(self, rollout: Rollout, steps: int) -> Doubles:
        rows = np.asarray(self.learner.learn(rollout, steps), np.float64)
        if rows.shape[1:] != (len(self.signals),) and rows.size:
            raise RunError(
                f"`learn` must return a row for each update, with a number for each of its signals "
                f"({', '.join(self.signals)}), but returned the shape {rows.shape}."
            )
        return rows.reshape(-1, len(self.signals))

    def parameters(self) -> Arrays:
        """What an actor needs to act as the policy now would."""
        setup = self.setup
        parameters: Arrays = {
            "weights": setup.model.weights(),
            "scaling": setup.normalizer.scaling.vector,
        }
        return parameters | self.explorer.parameters() if self.explorer else parameters

    def inherit(self, parameters: Arrays, state: State) -> None:
        """Starts from a trained policy. `state` is that of the agent that trained it, or empty."""
        model, normalizer = self.setup.model, self.setup.normalizer
        model.restore(model.state() | dict.fromkeys(("weights", "target"), parameters["weights"]))
        is_fixed, unit = normalizer.keeps_values, float(normalizer.scaling.value[1])
        normalizer.scaling.vector[:] = parameters["scaling"]
        if is_fixed:  # by `value_range`
            normalizer.fix_unit(unit)
        normalizer.keeps_inputs = normalizer.keeps_values = True
        if inherit := getattr(self.learner, "inherit", None):
            inherit(state)

    def state(self) -> State:
        own = self.learner.state() if isinstance(self.learner, Stateful) else {}
        if own.keys() & _OUR_KEYS:  # a user's learner may have a "generator" too
            own = {"learner": own}
        return own | {
            "engine": self.setup.model.state(),
            "normalizer": self.setup.normalizer.state(),
            "generator": self.setup.rng.bit_generator.state,
            **({"multipliers": each.state()} if (each := self.setup.multipliers) else {}),
            **({"waiting": self._waiting.state()} if self._waiting else {}),
        }

    def restore(self, state: State) -> None:
        self.setup.model.restore(state["engine"])
        self.setup.normalizer.restore(state["normalizer"])
        if "generator" in state:  # in format 1, only PPO saved it
            self.setup.rng.bit_generator.state = state["generator"]
        if self.setup.multipliers:
            self.setup.multipliers.restore(state["multipliers"])
        if self._waiting:
            self._waiting.restore(state["waiting"])
        if isinstance(self.learner, Stateful):
            self.learner.restore(state.get("learner", state))
