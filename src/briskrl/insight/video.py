"""Where pictures of a game go: a video file, or a window."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes.util import find_library
from pathlib import Path
from typing import Any

import numpy as np

from briskrl.core.arrays import Bytes
from briskrl.core.errors import InputError, RunError, require_extra

Viewer = Callable[[Bytes], None]

MOST_FRAMES = {".mp4": 20_000, ".gif": 1000}  # a GIF is held in memory, to choose its colours
_FASTEST_GIF = 50  # frames a second; browsers slow a faster one right down
_WIDTH = 640  # to which a small picture is enlarged, at most


def prepare(is_watched: bool) -> None:
    """Comes before any environment starts pygame, which would look for a screen and a speaker."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if not is_watched:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    # MuJoCo draws with OpenGL, and by default asks a display for it.
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for library in filter(find_library, ("OSMesa", "EGL")):
            os.environ.setdefault("MUJOCO_GL", library.lower())


def _zoom(picture: Bytes) -> int:
    return max(1, _WIDTH // int(max(picture.shape[:2])))


class Film:
    def __init__(self, path: Path, fps: float) -> None:
        require_extra("--video", "video", "imageio_ffmpeg")
        self.frames = self.dropped = 0
        self._path = path.resolve()
        self._partial = self._path.with_name(f".partial.{path.name}")
        self._kind = path.suffix.lower()
        self._fps = float(fps)
        self._writer: Any = None

    def __call__(self, picture: Bytes) -> None:
        if self._writer is None:
            self._start(picture)
        if picture.shape != self._shape:
            raise RunError(f"its pictures changed size, from {self._shape} to {picture.shape}.")
        if self.frames < MOST_FRAMES[self._kind]:
            self._writer.send(picture)
            self.frames += 1
        else:
            self.dropped += 1

    def _start(self, picture: Bytes) -> None:
        import imageio_ffmpeg

        height, width, _ = self._shape = picture.shape
        if self._kind == ".gif":
            colours = "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"
            form = ("gif", "pal8", min(self._fps, _FASTEST_GIF), ["-vf", colours])
        else:
            # H.264 needs even sides.
            sides = (side * _zoom(picture) + side * _zoom(picture) % 2 for side in (width, height))
            scale = "scale={}:{}:flags=neighbor".format(*sides)
            words = ["-vf", scale, "-preset", "veryfast", "-movflags", "+faststart"]
            form = ("libx264", "yuv420p", self._fps, words)
        codec, pixels, fps, words = form
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._writer = imageio_ffmpeg.write_frames(
            str(self._partial),
            (int(width), int(height)),
            pix_fmt_out=pixels,
            fps=fps,
            quality=None,
            codec=codec,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=words,
        )
        self._writer.send(None)

    def __enter__(self) -> "Film":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if self._writer:
                self._writer.close()
            if kind is None:
                if not (self._partial.is_file() and self._partial.stat().st_size):
                    raise RunError(f"ffmpeg could not write {self._path}.")
                self._partial.replace(self._path)
        finally:
            self._partial.unlink(missing_ok=True)


@contextmanager
def window(title: str, fps: float) -> Iterator[Viewer]:
    """Plays at the game's own speed. Once it is closed, the episodes go on unseen."""
    require_extra("--watch", "video", "pygame")
    import pygame

    try:
        pygame.display.init()
        is_blind = pygame.display.get_driver() in ("dummy", "offscreen")
    except pygame.error:
        is_blind = True
    if is_blind and not (os.environ.get("SDL_VIDEODRIVER") and pygame.display.get_init()):
        raise InputError("--watch needs a display, and there is none. Record with --video.")
    pygame.display.set_caption(title)
    clock, is_open = pygame.time.Clock(), True

    def show(picture: Bytes) -> None:
        nonlocal is_open
        if is_open and any(event.type == pygame.QUIT for event in pygame.event.get()):
            is_open = False
            pygame.display.quit()
        if is_open:
            drawn = pygame.surfarray.make_surface(np.swapaxes(picture, 0, 1))
            drawn = pygame.transform.scale_by(drawn, _zoom(picture))
            screen = pygame.display.get_surface() or pygame.display.set_mode(drawn.get_size())
            screen.blit(drawn, (0, 0))
            pygame.display.flip()
            clock.tick(fps)

    try:
        yield show
    finally:
        pygame.display.quit()
