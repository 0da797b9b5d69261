"""Many copies of a compiled environment, for the collector. No Python runs for each step."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import types

from briskrl.core.arrays import Ints, State
from briskrl.core.errors import FAULTS, InputError, raised
from briskrl.core.protocols import Call
from briskrl.core.rollout import SUM, Episode, Rollout
from briskrl.core.specs import COSTS, CRITIC_INPUTS
from briskrl.envs.adapters.compiled import slots, stepping
from briskrl.envs.adapters.compiled.environment import MASK
from briskrl.envs.adapters.compiled.generator import address_of_bits
from briskrl.envs.adapters.compiled.program import located
from briskrl.envs.adapters.compiled.tables import code_of, reported, tables_for
from briskrl.envs.adapters.single.environment import GymEnvironment
from briskrl.envs.families import bare_compiled
from briskrl.envs.results import Summed, reward_of
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.envs.trajectory_writer import TrajectoryWriter
from briskrl.envs.vector import place
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import Packed, call
from briskrl.system.watchdog import watched


@kernel
def step_row(step: int, arguments: int, row: int, width: int) -> None:
    call(step, (row, np.int64(0), width, arguments))


class CompiledEnvs:
    """They are all one instance. A copy whose episode has ended takes a row to reset."""

    is_lockstep, step_cost = True, 1.0

    def __init__(
        self, one: GymEnvironment, width: int, interface: Interface, summed: Summed
    ) -> None:
        found = bare_compiled(one.env)
        assert found
        self._one, (self._env, self._limit) = one, found
        self.instances, self.games, self.names = [0], width, [[*map(str, range(width))]]
        self.finished: list[Episode] = []
        self._codec, self._summed = Codec(interface), summed
        self._tables, self._sizes = tables_for(self._env, interface, summed)
        self._keys = [*(SUM + key for key in summed.keys), *reported(self._env)]
        self._first = self._env.slot.copy()
        self._slots = slots.copies_of(self._first, width)
        self._bits = [np.random.SFC64(0) for _ in range(width)]
        places = self._slots.ctypes.data + self._slots.itemsize * np.arange(width)
        self._addresses = np.column_stack([places, [*map(address_of_bits, self._bits)]])
        self._lengths, self._is_stepping = np.zeros((2, width), np.int64)
        self._totals = np.zeros((width, 1 + len(self._keys)))
        self._bound: dict[Rollout, tuple[tuple[int, int], stepping.Stepping, Packed]] = {}

    @property
    def lengths(self) -> Ints:
        return np.maximum(self._lengths, 0)

    def attach(self, writers: Sequence[TrajectoryWriter]) -> None:
        (self._writer,) = writers

    def reset(self, instance: int, seed: int, episodes: range | None = None) -> None:
        words = np.random.default_rng(seed).integers(2**64, size=(self.games, 6), dtype=np.uint64)
        words[:, 4:] = 0
        self._set_bits(words)
        self._slots[:], self._lengths[:] = self._first, -1
        self._step(0)

    def open(self) -> None:
        pass

    def step(self) -> bool:
        writer = self._writer
        if writer.row == writer.rollout.length:
            return False
        writer.row += 1
        if writer.rollout.memory.size:
            writer.rollout.memory[writer.row, self._lengths < 0] = 0
        self._step(writer.row)
        self._finish(writer.row, is_cut=False)
        return True

    @watched
    def play(self, act: Callable[[int, int], int]) -> int:
        with self._blaming():
            result = act(*self._binding()[0])
        self._writer.row = self._writer.rollout.length
        self._finish(1, is_cut=False)
        return result

    def cut(self, games: Sequence[int]) -> None:
        row, copies = self._writer.row, np.asarray(games)
        self._binding()[1].finals[row, copies] = self._totals[copies]
        self._writer.rollout.last[row, copies], self._lengths[copies] = True, -1
        self._finish(row, is_cut=True, cells=(np.zeros_like(copies), copies))

    @watched
    def _step(self, row: int) -> None:
        with self._blaming():
            step_row(*self._binding()[0], row, self.games)

    def _finish(self, first: int, is_cut: bool, cells: tuple[Ints, ...] | None = None) -> None:
        """Those that ended from row `first` on, or in those `cells`, which count from that row."""
        rollout = self._writer.rollout
        rows, copies = cells or rollout.last[first : self._writer.row + 1].nonzero()
        if not len(rows):
            return
        rows = rows + first
        finals = self._binding()[1].finals[rows, copies]
        scores, lengths = finals[:, 0].tolist(), rollout.episode_step[rows, copies].tolist()
        reports = map(dict, map(zip, itertools.repeat(self._keys), finals[:, 1:].tolist()))
        columns = rows.tolist(), copies.tolist(), lengths, scores, scores, reports
        self.finished += map(Episode, *columns, itertools.repeat(is_cut))

    def _binding(self) -> tuple[tuple[int, int], stepping.Stepping, Packed]:
        """The addresses that `play` hands on, and the kernel's argument for the open rollout."""
        if (r := self._writer.rollout) not in self._bound:
            arrays = [part[r.history :] for part in r.observations]
            arrays += [r.columns[CRITIC_INPUTS]] if CRITIC_INPUTS in r.columns else []
            spans = itertools.pairwise([0, *itertools.accumulate(self._sizes)])
            targets = [
                (each.ctypes.data, each[0, 0].nbytes, code_of(each), *span)
                for each, span in zip(arrays, spans, strict=False)
            ]
            argument = stepping.Stepping(
                reset=self._env.program.reset,
                step=self._env.program.step,
                limit=self._limit,
                tables=self._tables,
                addresses=self._addresses,
                lengths=self._lengths,
                is_stepping=self._is_stepping,
                totals=self._totals,
                targets=np.array(targets),
                mask=r.mask,
                costs=r.columns.get(COSTS, np.zeros((0, 0, 0), np.float32)),
                action=r.action,
                reward=r.reward,
                episode_step=r.episode_step,
                last=r.last,
                terminal=r.terminal,
                finals=np.zeros((r.length + 1, *self._totals.shape)),
            )
            packed = Packed(argument, stepping.STEPPING)
            step = packed.taken_by(stepping.step, (types.int64,) * 3)
            self._bound[r] = (step, packed.address), argument, packed
        return self._bound[r]

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            if not self._is_stepping.any():
                raise
            copy, self._is_stepping[:] = int(self._is_stepping.argmax()), 0
            cause = self._cause(copy, error) if isinstance(error, Exception) else error
            raise raised(place(copy, self._lengths[copy] + 1), cause) from error

    def _cause(self, copy: int, error: Exception) -> Exception:
        """Unless the user's code raised, a value is bad, and the usual checks say which."""
        if (cause := located(error)) is not error:
            return cause
        slot, codec = self._slots[copy : copy + 1], self._codec
        seen = slots.observation_in(slot, self._env.observation_space)
        info = {name: slot["state"][name][0] for name in self._env.info}
        try:
            reward_of(slot["reward"].item())
            self._summed.read(info)
            codec.check(seen)
            if codec.critic:
                codec.critic.read(seen)
            mask = seen[MASK] if codec.has_mask else info.get(MASK)
            codec.masks.write(mask, np.ones(len(self._tables.mask), bool))
        except InputError as found:
            return found
        return error

    def _set_bits(self, words: Any) -> None:
        for bits, own in zip(self._bits, words, strict=True):
            spare = {"has_uint32": int(own[4]), "uinteger": int(own[5])}
            bits.state = {"bit_generator": "SFC64", "state": {"state": own[:4]}, **spare}  # type: ignore[typeddict-item]

    def state(self, instance: int) -> State:
        states: list[Any] = [bits.state for bits in self._bits]
        words = [[*x["state"]["state"].tolist(), x["has_uint32"], x["uinteger"]] for x in states]
        return {
            "layout": str(self._slots.dtype),
            "slots": self._slots.view(np.uint8).copy(),
            "generators": np.array(words, np.uint64).view(np.int64),
            "totals": self._totals.copy(),
        }

    def restore(self, instance: int, state: State) -> None:
        if state["layout"] != str(self._slots.dtype):
            raise ValueError("its state has other fields now")
        tail = self._writer.rollout
        self._slots.view(np.uint8)[:], self._totals[:] = state["slots"], state["totals"]
        self._set_bits(state["generators"].view(np.uint64))
        self._lengths[:] = np.where(tail.last[0], -1, tail.episode_step[0])

    def call(self, instance: int, call: Call) -> list[Any]:
        return [self._one.call(call)]
