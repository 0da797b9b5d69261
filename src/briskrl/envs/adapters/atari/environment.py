"""An Atari game on the bare emulator: faster than its Gymnasium wrapper, and it has snapshots."""

from itertools import pairwise
from typing import Any

import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms

from briskrl.core.arrays import Bytes, State
from briskrl.core.errors import InputError
from briskrl.core.protocols import Call
from briskrl.core.rollout import Rollout
from briskrl.envs.adapters.atari.ids import AtariSettings, Game
from briskrl.envs.spaces import frames
from briskrl.envs.spaces.codecs import Screen, Screens

_SETTLING_FRAMES, _WATCHED_FRAMES = 600, 300


class ScreenReader:
    """Reads the screen as a small grey frame, and redoes only the rows that have changed."""

    def __init__(self, ale: ALEInterface, screen: Screen) -> None:
        self._ale = ale
        self._screens = Screens(screen)
        self._frame = np.zeros(self._screens.parts[0].size, np.uint8)
        self._colours, self._before = np.zeros((2, *screen.size), np.uint8)
        self._changed = np.ones(screen.size[0], bool)  # or not drawn from `_colours`
        self._palette = np.full(256, frames.UNSEEN, np.uint16)
        self._rgb, self._held_rgb = np.zeros((2, *screen.size, 3), np.uint8)

    def read(self) -> Bytes:
        """The next call overwrites the result.

        Palette indices are 25 times quicker to read than RGB. ALE's own grey won't do: in PAL
        games it isn't the grey of the RGB frame that `policy.act` will be given.
        """
        colours, self._before = self._before, self._colours
        self._colours, grey, changed = colours, self._screens.grey, self._changed
        self._ale.getScreen(colours)
        if not frames.palette_to_grey(colours, self._before, self._palette, grey, changed):
            self._ale.getScreenRGB(self._rgb)
            frames.rgb_to_grey(self._rgb.ravel(), grey.ravel())
            self._palette[colours] = grey
        self._screens.shrink(self._frame, changed)
        changed.fill(False)
        return self._frame

    def hold(self) -> None:
        """Keeps the present screen for `read_pooled`."""
        self._ale.getScreenRGB(self._held_rgb)

    def read_pooled(self) -> Bytes:
        """As `read`, of the brighter of this screen and the one held."""
        self._ale.getScreenRGB(self._rgb)
        brighter = np.maximum(self._rgb, self._held_rgb, out=self._rgb)
        frames.rgb_to_grey(brighter.ravel(), self._screens.grey.ravel())
        self._screens.shrink(self._frame)
        self._changed.fill(True)
        return self._frame


class Console(ALEInterface):
    first_state: ALEState  # as it was switched on


def load(game: Game) -> Console:
    """The emulator is left deterministic and unskipped: AtariEnvironment adds chance and skipping.

    ALE's own sticky actions would not survive a snapshot, which leaves out the action held.
    """
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = Console()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("max_num_frames_per_episode", game.max_num_frames_per_episode or 0)
    ale.loadROM(str(roms.get_rom_path(game.game)))
    for name, value, available, select in (
        ("mode", game.mode, ale.getAvailableModes(), ale.setMode),
        ("difficulty", game.difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
    ):
        if value is not None:
            if value not in available:
                raise InputError(f"{game.game} has no {name} {value}. Choose from: {available}.")
            select(value)
    ale.first_state = ale.cloneState(include_rng=True)
    return ale


def action_set(ale: ALEInterface, game: Game) -> list[Action]:
    return ale.getLegalActionSet() if game.full_action_space else ale.getMinimalActionSet()


def waits_for_player(ale: ALEInterface) -> bool:
    """Whether the screen comes to a standstill if nothing is pressed, as before a serve."""
    start, lives, screens = ale.cloneState(include_rng=True), ale.lives(), []
    try:
        for frame in range(_SETTLING_FRAMES + _WATCHED_FRAMES):
            reward, is_watched = ale.act(Action.NOOP), frame >= _SETTLING_FRAMES
            if ale.lives() < lives or (is_watched and reward):
                return False
            if is_watched and frame % 4 == 0:  # once a step
                screens.append(ale.getScreen().tobytes())
        repeats = sum(before == after for before, after in pairwise(screens))
        return not ale.game_over() and repeats > len(screens) / 2
    finally:
        ale.restoreState(start)


class AtariEnvironment:
    def __init__(
        self, ale: Console, game: Game, rules: AtariSettings, screen: Screen | None
    ) -> None:
        """Without a `screen`, the observation is the console's RAM."""
        self._ale = ale
        self._game = game
        self._rules = rules
        self._actions = action_set(ale, game)
        self._rng = np.random.default_rng(0)
        self._seed: int | None = None  # until the first game after it has started
        self._held = 0  # the action in force
        self._lives = 0

        self._reader = ScreenReader(ale, screen) if screen else None
        self._is_pooled = False

    def seed(self, seed: int) -> None:
        """Seeds that follow each other start with each count of idle frames in turn."""
        self._rng, self._seed = np.random.default_rng(seed), seed

    def reset(self) -> None:
        ale = self._ale
        seed, self._seed = self._seed, None
        if seed is not None:  # in some games, such as Freeway, a reset keeps traces of the last
            ale.restoreState(ale.first_state)
        ale.reset_game()
        self._held, self._is_pooled = 0, False
        if most := self._rules.noop_max:
            for _ in range(1 + (self._rng.integers(most) if seed is None else seed % most)):
                ale.act(Action.NOOP)
                if ale.game_over():
                    ale.reset_game()
        self._lives = ale.lives()

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        ale, skip, sticky = self._ale, self._game.frameskip, self._game.repeat_action_probability
        reward, self._is_pooled = 0, False
        for left in range(skip if isinstance(skip, int) else self._rng.integers(*skip), 0, -1):
            if left == 1 and self._rules.max_pool and self._reader:
                self._reader.hold()
                self._is_pooled = True
            if not sticky or self._rng.random() >= sticky:
                self._held = int(action[0]) % len(self._actions)
            reward += ale.act(self._actions[self._held])

        lives, before = ale.lives(), self._lives
        self._lives = lives
        lost_life = self._rules.life_loss_terminal and lives < before
        return reward, lost_life or ale.game_over(with_truncation=False), ale.game_over()

    def show(self, rollout: Rollout, row: int, column: int) -> None:
        stored, reader = rollout.observations[0], self._reader
        if reader is None:
            self._ale.getRAM(stored[rollout.history + row, column])
        else:
            frame = reader.read_pooled() if self._is_pooled else reader.read()
            stored[rollout.history + row, column] = frame

    def numbers(self) -> dict[str, float]:
        return {"lives": self._lives}

    def report(self) -> dict[str, float]:
        return {}

    def call(self, call: Call) -> Any:
        raise InputError("an Atari game has no methods to call.")

    def close(self) -> None:
        pass

    def state(self) -> State:
        return {
            "console": np.frombuffer(self._ale.cloneState(include_rng=True).serialize(), np.uint8),
            "chance": self._rng.bit_generator.state,
            "held": self._held,
            "lives": self._lives,
        }

    def restore(self, state: State) -> None:
        self._ale.restoreState(ALEState(state["console"].tobytes()))
        self._rng.bit_generator.state = state["chance"]
        self._seed, self._held, self._lives = None, state["held"], state["lives"]
