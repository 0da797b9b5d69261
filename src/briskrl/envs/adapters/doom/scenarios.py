"""Finds the Doom scenario that the user named, and reads its .cfg and its buttons."""

import importlib.util
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from msgspec import Meta, Struct

from briskrl.core.errors import InputError, unknown
from briskrl.core.ranges import Count
from briskrl.envs.adapters.arguments import with_arguments

if TYPE_CHECKING:
    from vizdoom import DoomGame

SIZE = (120, 160)  # the smallest that the engine draws
_MOST_BYTES = 64 * 1024
_NO_EXTRA = "is a Doom scenario, which needs vizdoom. Install briskrl's `doom` extra."
# Only to tell someone who lacks ViZDoom that they need it.
_BEST_KNOWN = (
    *("basic", "deadly_corridor", "deathmatch", "defend_the_center", "defend_the_line"),
    *("health_gathering", "health_gathering_supreme", "my_way_home", "predict_position"),
    *("rocket_basic", "simpler_basic", "take_cover"),
)
_BUFFERS = ("audio", "depth", "labels", "automap", "notifications")
_NAMES = {"AMMO2": "ammo", "KILLCOUNT": "frags"}
Press = dict[str, float]
# Of each axis, at most one button is held. An analogue control stands in where there is no button.
_MOVES = (
    (("MOVE_FORWARD", "MOVE_BACKWARD"), "MOVE_FORWARD_BACKWARD_DELTA", 25.0),
    (("MOVE_LEFT", "MOVE_RIGHT"), "MOVE_LEFT_RIGHT_DELTA", 24.0),
    (("TURN_LEFT", "TURN_RIGHT"), "TURN_LEFT_RIGHT_DELTA", 3.5),  # degrees a frame
)
_NUDGE = 2.0  # for the other analogue controls


class Scenario(Struct, frozen=True, forbid_unknown_fields=True):
    path: str  # absolute, or a bundled file's name, which is the same on every machine
    frame_skip: Count = 4
    doom_map: Annotated[str, Meta(pattern=r"^\w{1,8}$")] | None = None
    doom_skill: Annotated[int, Meta(ge=1, le=5)] | None = None
    screen_only: bool = False  # leaves out the sound and any other buffers, with no warning

    @property
    def name(self) -> str:
        return Path(self.path).stem


def bundled() -> dict[str, Path]:
    found = importlib.util.find_spec("vizdoom")
    if found is None or found.origin is None:
        return {}
    return {path.stem: path for path in Path(found.origin).with_name("scenarios").glob("*.cfg")}


def is_file(name: str) -> bool:
    return name.lower().endswith(".cfg")


def parse(name: str, arguments: dict[str, Any]) -> Scenario | EnvSpec | None:
    """Returns None if `name` names no scenario.

    An id whose observation has more than our engine shows is left to Gymnasium, as its spec.
    """
    ours, word = bundled(), name.lower().removesuffix(".cfg")
    if not ours:
        if is_file(name) or word in _BEST_KNOWN or word.startswith("vizdoom"):
            raise InputError(f"{name} {_NO_EXTRA}")
        return None
    for key in arguments.keys() & {"doom_map", "doom_skill"}:  # the engine hangs on a missing map
        raise InputError(f"{key} comes from the scenario's id or its .cfg, and is no argument.")
    if is_file(name) and (file := Path(name).expanduser()).is_file():
        path = str(file.resolve())
    elif word in ours:
        path = ours[word].name
    elif is_file(name):
        raise InputError(f"there is no file {name}. Bundled scenarios: {', '.join(sorted(ours))}.")
    elif word.startswith("vizdoom"):
        spec = _registered(name)
        known = {
            key: value for key, value in spec.kwargs.items() if key in Scenario.__struct_fields__
        }
        known["path"] = next(value for value in spec.kwargs.values() if is_file(str(value)))
        if _unseen(Scenario(**known)) and not arguments.get("screen_only"):
            return spec
        return with_arguments(Scenario, known, arguments, "Doom", name)
    else:
        return None
    return with_arguments(Scenario, {"path": path}, arguments, "Doom", name)


def is_registered(entry_point: object) -> bool:
    return str(entry_point).startswith("vizdoom.gymnasium_wrapper")


def _registered(id: str) -> EnvSpec:
    import vizdoom.gymnasium_wrapper  # noqa: F401  (importing it registers its ids)

    specs = {
        key: spec for key, spec in gymnasium.registry.items() if is_registered(spec.entry_point)
    }
    if id not in specs:
        raise unknown("Doom scenario", id, [*bundled(), *specs])
    return specs[id]


def _unseen(scenario: Scenario) -> list[str]:
    """The buffers that its .cfg asks for, besides the screen."""
    game = _load(scenario)
    return [name for name in _BUFFERS if getattr(game, f"is_{name}_buffer_enabled")()]


def require_start(env: Any, name: str) -> None:
    """For one of ViZDoom's own environments, whose engine starts at its first reset."""
    try:
        env.reset(seed=0)
    except Exception as error:  # ViZDoom's exceptions have no base of their own
        raise InputError(
            f"the engine of {name} doesn't start here: {error} Sound needs a recent OpenAL. To "
            "play without it, add --env-arg screen_only=true."
        ) from error


def unseen_warning(scenario: Scenario) -> str | None:
    if scenario.screen_only or not (unseen := _unseen(scenario)):
        return None
    return (
        f"{scenario.name} has {' and '.join(unseen)}, but the agent gets only the screen and the "
        "game variables. To give it all, name the scenario's Gymnasium id."
    )


def _load(scenario: Scenario) -> "DoomGame":
    import vizdoom

    path = Path(vizdoom.scenarios_path, scenario.path)
    game = vizdoom.DoomGame()
    if not path.is_file():
        raise InputError(f"there is no file {path}. On a cluster, every node needs it there.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is too large: a .cfg may be up to {_MOST_BYTES // 1024} kB.")
    if not game.load_config(str(path)):
        raise InputError(f"ViZDoom can't read all of {path}. Its warning above names the line.")
    if not game.get_available_buttons():
        raise InputError(f"{path} lists no available_buttons, so there is nothing to do in it.")
    if (wad := game.get_doom_scenario_path()) and not Path(wad).is_file():
        raise InputError(
            f"{path} needs the map file {wad}, which isn't there. Put it there, or correct "
            "doom_scenario_path."
        )
    return game


def configure(scenario: Scenario) -> "DoomGame":
    """A game that is yet to be started: grey and small, with no window and no sound."""
    import vizdoom

    game, ours = _load(scenario), vizdoom.DoomGame().get_vizdoom_path()
    if scenario.doom_map:
        game.set_doom_map(scenario.doom_map)
    if scenario.doom_skill:
        game.set_doom_skill(scenario.doom_skill)
    game.set_vizdoom_path(ours)  # a .cfg could name any program
    game.set_mode(vizdoom.Mode.PLAYER)
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
    game.set_screen_format(vizdoom.ScreenFormat.GRAY8)
    for switch in (
        *(game.set_window_visible, game.set_sound_enabled, game.set_audio_buffer_enabled),
        *(game.set_depth_buffer_enabled, game.set_labels_buffer_enabled),
        *(game.set_automap_buffer_enabled, game.set_render_all_frames),
    ):
        switch(False)
    return game


def has_engine_arguments(name: str) -> bool:
    """Whether `name` is a .cfg with `game_args`, which can write files and open connections."""
    scenario = parse(name, {}) if is_file(name) else None
    return isinstance(scenario, Scenario) and bool(configure(scenario).get_game_args().strip())


def variables(game: "DoomGame") -> dict[str, Any]:
    """The scenario's game variables by our names, and then frags if there is a gun to make any."""
    import vizdoom

    listed = game.get_available_game_variables()
    if vizdoom.Button.ATTACK in game.get_available_buttons():
        listed.append(vizdoom.GameVariable.KILLCOUNT)
    return {_NAMES.get(variable.name, variable.name.lower()): variable for variable in listed}


def button_combinations(buttons: Sequence[str]) -> tuple[tuple[float, ...], ...]:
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
