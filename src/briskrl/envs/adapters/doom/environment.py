"""A Doom scenario, as an actor drives it."""

import math
from typing import Any

import numpy as np
import vizdoom

from briskrl.core.arrays import State
from briskrl.core.errors import InputError, RunError
from briskrl.core.protocols import Call
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import draw_seed
from briskrl.envs.adapters.doom.engine import Engine
from briskrl.envs.adapters.doom.scenarios import Scenario, variables
from briskrl.envs.spaces.codecs import DoomScreens, Interface
from briskrl.system.watchdog import watched


class DoomEnvironment:
    def __init__(self, engine: Engine, scenario: Scenario, interface: Interface) -> None:
        assert interface.screen is not None
        self._engine, self._game = engine, engine.game
        self._skip, self._timeout = scenario.frame_skip, engine.timeout or math.inf
        self._presses = [list(press) for press in interface.actions.buttons]
        self._variables = variables(engine.game)
        self._shown = len(interface.variables or ())
        self._screens = DoomScreens(interface.screen, self._shown)
        self._seeds = np.random.default_rng(0)
        self._frames = 0

    def seed(self, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)

    @watched
    def reset(self) -> None:
        self._game.set_seed(draw_seed(self._seeds))
        self._game.new_episode()
        self._frames = 0
        self._look()

    @watched
    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        frames = int(min(self._skip, self._timeout - self._frames))
        self._frames += frames
        press = self._presses[int(action[0]) % len(self._presses)]
        try:
            reward = self._game.make_action(press, frames)
        except (vizdoom.ViZDoomErrorException, vizdoom.ViZDoomUnexpectedExitException) as error:
            raise RunError(f"its Doom engine has stopped: {error}") from error
        has_ended = self._game.is_episode_finished()
        self._look()
        return reward, has_ended, has_ended or self._frames >= self._timeout

    def _look(self) -> None:
        self._values = [self._game.get_game_variable(each) for each in self._variables.values()]
        if state := self._game.get_state():  # after a real ending, the frame before stands
            self._screen = state.screen_buffer

    @watched
    def show(self, rollout: Rollout, row: int, column: int) -> None:
        seen = {"screen": self._screen, "gamevariables": self._values[: self._shown]}
        self._screens.write(seen, rollout.observations, rollout.history + row, column)

    def numbers(self) -> dict[str, float]:
        return dict(zip(self._variables, self._values, strict=True))

    def report(self) -> dict[str, float]:
        return self.numbers()

    def call(self, call: Call) -> Any:
        raise InputError("a Doom scenario has no methods to call.")

    def close(self) -> None:
        self._engine.close()

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        raise RunError("a Doom episode can't be brought back.")
