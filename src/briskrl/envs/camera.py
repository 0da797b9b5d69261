"""Pictures of an environment as it is played."""

import os
import sys
from typing import Any

import numpy as np

from briskrl.core.arrays import Bytes
from briskrl.core.errors import InputError
from briskrl.envs.adapters.atari.ids import Game
from briskrl.envs.adapters.batched.libraries import as_vector_env
from briskrl.envs.adapters.doom.scenarios import Scenario
from briskrl.envs.probe import EnvProbe
from briskrl.system.user_code import blaming

_ATARI_FPS, _DOOM_FPS, _USUAL_FPS = 60, 35, 30


class Camera:
    def __init__(self, probe: EnvProbe) -> None:
        self._probe = probe
        source, self._env = probe.source, probe.env
        env = probe.env
        self.fps: float
        if isinstance(source, Game):
            self.fps = _ATARI_FPS / source.mean_skip
        elif isinstance(source, Scenario):
            self.fps = _DOOM_FPS / source.frame_skip
        else:
            has_context = sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "MUJOCO_GL")))
            if probe.batch_size:
                self._env = env = as_vector_env(env, probe.name)
            if hasattr(env.unwrapped, "mujoco_renderer") and not has_context:
                raise InputError(
                    f"drawing {probe.name} with no display needs OSMesa or EGL. On Debian and "
                    "Ubuntu: apt install libosmesa6."
                )
            if getattr(env, "render_mode", None) != "rgb_array":
                if "rgb_array" not in env.metadata.get("render_modes", ()):
                    raise InputError(
                        f'{probe.name} draws no pictures: it needs "rgb_array" in '
                        'metadata["render_modes"], and a `render` that returns one.'
                    )
                try:
                    env.unwrapped.render_mode = "rgb_array"
                except AttributeError:  # as in EnvPool
                    raise InputError(
                        f"{probe.name} must be told to draw as it is made: add --env-arg "
                        "render_mode=rgb_array."
                    ) from None
            self.fps = env.metadata.get("render_fps") or _USUAL_FPS

    def close(self) -> None:
        """MuJoCo's renderer frees its context as it is deleted, which is too late at exit."""
        env = getattr(self._probe.env, "unwrapped", None)
        if env is not None and (renderer := getattr(env, "mujoco_renderer", None)):
            renderer.close()
            env.mujoco_renderer = None

    def shoot(self) -> Bytes | None:
        """[height, width, 3]. Doom draws nothing after a real ending."""
        source, env = self._probe.source, self._env
        picture: Any
        if isinstance(source, Game):
            picture = env.getScreenRGB().repeat(2, axis=1)  # its pixels are twice as wide as tall
        elif isinstance(source, Scenario):
            if not (state := env.game.get_state()):
                return None
            picture = state.screen_buffer
        else:
            with blaming(f"drawing {self._probe.name}"):
                picture = env.render()
            # SuperSuit's batch draws only its first copy.
            is_one = getattr(picture, "ndim", 0) == 3 and picture.shape[2] in (3, 4)
            if self._probe.batch_size and picture is not None and not is_one:
                picture = picture[0]
        picture = np.atleast_3d(picture)
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] not in (1, 3, 4):
            raise InputError(
                f"`render` of {self._probe.name} should return a uint8 array of height, width and "
                "colour. If its constructor must be told, add --env-arg render_mode=rgb_array."
            )
        return np.ascontiguousarray(np.broadcast_to(picture[:, :, :3], (*picture.shape[:2], 3)))
