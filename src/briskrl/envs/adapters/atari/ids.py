"""What each style of Atari id means, including the styles that ale-py no longer registers."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import gymnasium
from msgspec import Struct

from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Fraction, Natural, Side
from briskrl.envs.adapters.arguments import with_arguments

_ID = re.compile(r"(ALE/)?([A-Za-z0-9]+?)(-ram)?(Deterministic|NoFrameskip)?-v(\d)")
# At skip 4, the lasers of Space Invaders blink out of every frame that is seen.
_DETERMINISTIC_SKIP = {"space_invaders": 3}


class Game(Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments of ale-py's Gymnasium environment."""

    game: str
    # A pair is a half-open range to draw from. Ranges in this union would crash msgspec.
    frameskip: int | tuple[int, int]
    repeat_action_probability: Fraction
    full_action_space: bool = False
    max_num_frames_per_episode: Count | None = None
    obs_type: Literal["rgb", "grayscale", "ram"] = "rgb"
    mode: Natural | None = None
    difficulty: Natural | None = None

    @property
    def is_deterministic(self) -> bool:
        return isinstance(self.frameskip, int) and not self.repeat_action_probability

    @property
    def mean_skip(self) -> float:
        return self.frameskip if isinstance(self.frameskip, int) else (sum(self.frameskip) - 1) / 2


class AtariSettings(Struct, frozen=True, kw_only=True):
    """What the trainer adds to the game."""

    screen: tuple[Side, Side] = (84, 84)
    max_pool: bool = False
    noop_max: Natural = 0
    life_loss_terminal: bool = True


def _registered() -> dict[str, dict[str, Any]]:
    import ale_py  # noqa: F401  (importing it registers its ids)

    return {id: spec.kwargs for id, spec in gymnasium.registry.items() if is_ale(spec.entry_point)}


def is_ale(entry_point: object) -> bool:
    return entry_point == "ale_py.env:AtariEnv"


def all_ids() -> Iterator[str]:
    for id in _registered():
        yield id
        if "NoFrameskip" in id:
            yield id.replace("NoFrameskip", "Deterministic")


def parse(id: str, arguments: dict[str, Any]) -> Game | None:
    """Returns None if `id` names no Atari game."""
    registered, match = _registered(), _ID.fullmatch(id)
    namespace, name, ram, style, version = match.groups("") if match else [""] * 5
    kept_style = "NoFrameskip" if style else ""
    known = registered.get(id) or registered.get(f"{namespace}{name}{kept_style}-v{version}")
    if known is None:
        return None

    values = dict(known)
    if ram:
        values["obs_type"] = "ram"
    if style == "Deterministic":
        values["frameskip"] = _DETERMINISTIC_SKIP.get(values["game"], 4)
    elif style == "NoFrameskip":
        values["frameskip"] = 4  # these ids exist so that the trainer can do the skipping
    game = with_arguments(Game, values, arguments, "Atari", id)
    skip = game.frameskip
    if not (0 < skip[0] < skip[1] if isinstance(skip, tuple) else skip > 0):
        raise InputError(f"frameskip must be at least 1, or a rising pair such as 2,5: got {skip}.")
    return game
