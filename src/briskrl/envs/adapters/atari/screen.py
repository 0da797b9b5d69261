"""Reads the console's screen as a small grey frame, and redoes only the rows that have changed."""

import numpy as np
from ale_py import ALEInterface

from briskrl.core.arrays import Bytes
from briskrl.envs.spaces import frames
from briskrl.envs.spaces.codecs import Screen, Screens


class ScreenReader:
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
