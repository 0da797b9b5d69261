"""curve.svg: the score against steps, kept in constant memory so that drawing it reads no log."""

import math
from html import escape

import numpy as np

from briskrl.core.arrays import State

_BINS = 256
_WIDTH, _HEIGHT = 640, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 616, 44, 276


class Curve:
    def __init__(self) -> None:
        self._span = 1  # steps in a bin
        self._sums = np.zeros((_BINS, 3))  # episodes, their final steps and their scores

    def add(self, steps: int, episodes: int, total: float) -> None:
        """That many episodes had ended by `steps`, and their scores add up to `total`."""
        while steps >= _BINS * self._span:
            self._span *= 2
            self._sums[: _BINS // 2] = self._sums[::2] + self._sums[1::2]
            self._sums[_BINS // 2 :] = 0
        cells, k = self._sums.data, steps // self._span
        cells[k, 0] += episodes
        cells[k, 1] += episodes * steps
        cells[k, 2] += total  # type: ignore[call-overload]

    def svg(self, title: str, steps: int) -> str:
        sums = self._sums[(self._sums[:, 0] > 0) & np.isfinite(self._sums[:, 2])]
        reach = len(sums) // 40
        totals = np.vstack([np.zeros(3), sums.cumsum(0)])
        places = np.arange(len(sums))
        smooth = totals[(places + reach + 1).clip(max=len(sums))] - totals[(places - reach).clip(0)]
        scores = sums[:, 2] / sums[:, 0] if len(sums) else np.zeros(1)
        across, down = _ticks(0, steps), _ticks(scores.min(), scores.max())

        def x(value: float) -> str:
            return f"{np.interp(value, (0, max(steps, 1)), (_LEFT, _RIGHT)):.1f}"

        def y(value: float) -> str:
            return f"{np.interp(value, (down[0], down[-1]), (_BOTTOM, _TOP)):.1f}"

        name = "".join(filter(str.isprintable, title))[:70]
        marks = [f'<text x="{_LEFT}" y="24" font-size="14" fill="#222">{escape(name)}</text>']
        for tick in down:
            marks.append(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="#e6e6e6"/>')
            marks.append(_label(_LEFT - 8, y(tick), f"{tick:g}", "end"))
        marks += [_label(x(t), _BOTTOM + 14, f"{t:,.0f}") for t in across if t <= steps]
        caption = "Steps" if len(sums) else "No episode has finished"
        marks.append(_label((_LEFT + _RIGHT) // 2, _HEIGHT - 12, caption))
        for rows, style in ((sums, 'opacity=".25"'), (smooth, 'stroke-width="2"')):
            points = " ".join(f"{x(at / n)},{y(total / n)}" for n, at, total in rows.tolist())
            marks.append(f'<polyline points="{points}" fill="none" stroke="#2563eb" {style}/>')
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
            f'width="{_WIDTH}" font-family="sans-serif" font-size="11" fill="#666">\n'
            '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(marks) + "\n</svg>\n"
        )

    def state(self) -> State:
        return {"span": self._span, "sums": self._sums}

    def restore(self, state: State) -> None:
        self._span, self._sums[:] = max(1, int(state["span"])), state["sums"]


def _label(x: object, y: object, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" dy="4" text-anchor="{anchor}">{text}</text>'


def _ticks(low: float, high: float) -> list[float]:
    """Some five round numbers that span the range."""
    rough = (high - low) / 5 if high - low > 1e-9 * abs(high) else max(abs(high), 1) / 5
    unit = 10 ** math.floor(math.log10(rough))
    gap = next(unit * k for k in (1, 2, 5, 10, 20) if unit * k >= rough)
    first, last = math.floor(low / gap), math.ceil(high / gap)
    return [gap * k for k in range(first, max(last, first + 1) + 1)]
