"""A whole policy as one torch module, from raw observations to the environment's actions.

It repeats in tensor operations what the codecs do. Tests hold the two equal.
"""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from briskrl.acting.feedback import FEEDBACK, has_feedback
from briskrl.core.distribution import Steerable
from briskrl.core.errors import InputError
from briskrl.core.scaling import Scaling
from briskrl.core.specs import POLICY, PolicySpec
from briskrl.core.trees import Path
from briskrl.engines.torch.feed import scaled, stacked
from briskrl.engines.torch.network import Module
from briskrl.envs.spaces.actions import ActionSpace, axes
from briskrl.envs.spaces.codecs import DoomScreens, Interface
from briskrl.envs.spaces.frames import LUMA
from briskrl.envs.spaces.masks import Masks
from briskrl.envs.spaces.nested_actions import leaf_spaces
from briskrl.envs.spaces.storing import Observations

_USUAL_TYPES = {"choices": "int64", "bits": "int8"}
_DOOM_SCREEN = "observation.screen"


def input_name(path: Path, root: str = "observation") -> str:
    return ".".join((root, *map(str, path)))


def _require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"two parts of a space would both be named {name} in ONNX.")


def _mask_tree(parts: dict[Path, Any], interface: Interface, path: Path = ()) -> Any:
    """Nested as the observation's mask is: a dict is paired by keys, and a tuple by places."""
    if path in parts:
        return parts[path]
    keys = {each[len(path)]: None for each in parts if each[: len(path)] == path}
    inner = {key: _mask_tree(parts, interface, (*path, key)) for key in keys}
    if interface.tuples is not None:
        is_tuple = ("action_mask", *path) in interface.tuples
    else:  # an older checkpoint, whose mask is taken to be nested as its action is
        is_tuple = keys.keys() == set(range(len(keys))) and not any(
            leaf.path[: len(path) + 1] == (*path, 0) and leaf.containers[len(path)] == "dict"
            for leaf in interface.actions.leaves
        )
    return tuple(inner[place] for place in range(len(inner))) if is_tuple else inner


def _doubles(values: object) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def _whole(values: Tensor) -> Tensor:
    """Rounds down, for values that aren't negative."""
    return values.long().double()


def _overlaps(source: int, target: int) -> Tensor:
    """[target, source]: how much of each pixel is covered, in units of 1/target of one."""
    edges, starts = torch.arange(target)[:, None] * source, torch.arange(source) * target
    covered = torch.minimum(starts + target, edges + source) - torch.maximum(starts, edges)
    return covered.double().clamp(min=0)


class Graph(nn.Module):
    def __init__(
        self,
        network: Module,
        spec: PolicySpec,
        interface: Interface,
        scaling: Scaling,
        takes_mask: bool,
    ) -> None:
        super().__init__()
        self.network = network
        self._spec, self._interface = spec, interface
        shown = spec.distribution.columns() if isinstance(spec.distribution, Steerable) else {}
        self._columns = [
            torch.tensor([shown[column.name]])
            for column in spec.input_columns
            if column.name != FEEDBACK
        ]
        # The exported memory ends with the last action. It is never told a reward.
        self._fed_back = spec.actions.outputs if has_feedback(spec) else 0
        self._scaling = [torch.tensor(rows) for rows in scaling.parts]
        leaves = interface.leaves
        sources = Observations(leaves).sources(range(len(leaves))) if leaves else []
        self._sources = [torch.tensor(places) for places in sources]
        # For each input, the names of any free axes after the batch's.
        self.free_axes: dict[str, tuple[str, ...]] = {}
        if interface.variables is not None:
            self.free_axes[_DOOM_SCREEN] = ("height", "width")
        _require_distinct([input_name(leaf.path) for leaf in interface.leaves])
        _require_distinct([input_name(leaf.path, "action") for leaf in interface.actions.leaves])
        self.examples = self._examples(takes_mask)
        self._mask_inputs, self._mask_places = self._mask_sources()
        self.outputs = [
            *(input_name(leaf.path, "action") for leaf in interface.actions.leaves),
            *["action"] * (not interface.actions.leaves),
            *(f"next_{k}" for k in ("history", "memory") if k in self.examples),
        ]

    def _examples(self, takes_mask: bool) -> dict[str, Tensor]:
        """A batch of two, for each input."""
        spec, screen, variables = self._spec, self._interface.screen, self._interface.variables
        leaves = self._interface.leaves
        dtypes = self._interface.dtypes or [_USUAL_TYPES.get(x.kind, x.dtype) for x in leaves]
        shapes = {
            input_name(x.path): (x.shape, dtype) for x, dtype in zip(leaves, dtypes, strict=True)
        }
        if screen:
            shapes["observation" if variables is None else _DOOM_SCREEN] = (
                (*screen.size, 3),
                "uint8",
            )
        if variables:
            shapes["observation.gamevariables"] = ((len(variables),), "float32")
        if takes_mask:
            shapes["mask"] = ((self._interface.actions.own_count,), "bool")
        if spec.stack > 1:
            shapes["history"] = ((1 + (spec.stack - 1) * spec.features,), "float32")
        if spec.memory:
            shapes["memory"] = ((2 * spec.memory + self._fed_back,), "float32")
        return {
            name: torch.zeros(2, *shape, dtype=getattr(torch, dtype))
            for name, (shape, dtype) in shapes.items()
        }

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        given, network = dict(zip(self.examples, values, strict=True)), self.network
        parts = list(map(scaled, self._parts(given), self._scaling))
        state = []
        if "history" in given:
            parts, history = self._stack(parts, given["history"])
            state.append(history)
        parts += [column.expand(parts[0].shape[0], -1) for column in self._columns]
        size = 2 * self._spec.memory
        if self._fed_back:
            parts += [given["memory"][:, size:], torch.zeros_like(given["memory"][:, :2])]
        features, memory = network.encoder(torch.cat(parts, 1)), list[Tensor]()
        if network.lstm is not None:
            memory += self._recall(network.lstm, features, given["memory"][:, :size])
            features = torch.cat([features, memory[0]], 1)
        picks = self._pick(network.heads[POLICY](features), given)
        if self._fed_back:
            choices = self._spec.actions.choices
            memory += [
                (picks[:, k, None] == torch.arange(n)).float() for k, n in enumerate(choices)
            ]
            memory += [picks[:, len(choices) :].float().clamp(-1, 1)] * bool(
                self._spec.actions.continuous
            )
        if memory:
            state.append(torch.cat(memory, 1))
        return *self._act(picks), *state

    def _parts(self, given: dict[str, Tensor]) -> list[Tensor]:
        """As a rollout would store them."""
        if screen := self._interface.screen:
            if _DOOM_SCREEN in given:
                grey = _whole(
                    (given[_DOOM_SCREEN].double() * _doubles(DoomScreens.GREY)).sum(3) / 100
                )
            else:
                luma = (given["observation"].double() * _doubles(LUMA)).sum(3)
                grey = _whole((luma + 32768) / 65536)
            down, across = map(_overlaps, grey.shape[1:], screen.frame)
            area = down[0].sum() * across[0].sum()
            frame = _whole((down @ grey @ across.T + _whole(area / 2)) / area).flatten(1)
            numbers = given.get("observation.gamevariables")
            return [frame] if numbers is None else [frame, numbers.double()]

        leaves, flat = self._interface.leaves, []
        for leaf in leaves:
            value = given[input_name(leaf.path)].double()
            value = value.reshape(value.shape[0], math.prod(leaf.shape))
            if leaf.kind == "choices":
                counts = torch.tensor(leaf.counts)
                owners = [k for k, count in enumerate(leaf.counts) for _ in range(count)]
                firsts = (torch.tensor(leaf.starts) - counts.cumsum(0) + counts)[owners]
                value = value[:, owners].long() == firsts + torch.arange(len(owners))
            flat.append(value.double())
        whole = torch.cat(flat, 1)
        return [whole[:, places] for places in self._sources]

    def _stack(self, parts: list[Tensor], history: Tensor) -> tuple[list[Tensor], Tensor]:
        """A history is a 1 and the earlier observations. Zeros mark the start of an episode."""
        spec, newest = self._spec, torch.cat(parts, 1)[:, None]
        earlier = history[:, 1:].reshape(-1, spec.stack - 1, spec.features)
        frames = torch.cat([torch.where(history[:, :1, None] > 0, earlier, newest), newest], 1)
        history = torch.cat([torch.ones_like(history[:, :1]), frames[:, 1:].flatten(1)], 1)
        pieces = frames.split_with_sizes([part.size for part in spec.parts], 2)
        return [stacked(piece, spec.differences) for piece in pieces], history

    @staticmethod
    def _recall(lstm: nn.LSTM, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One step, written out so that the batch may be any size."""
        (hidden, cell), (by_input, by_hidden, *biases) = memory.chunk(2, 1), lstm.parameters()
        gates = features @ by_input.T + hidden @ by_hidden.T + biases[0] + biases[1]
        enter, keep, new, leave = gates.chunk(4, 1)
        cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
        return leave.sigmoid() * cell.tanh(), cell

    def _mask_sources(self) -> tuple[list[str], Tensor]:
        """The inputs that hold a mask, and where each choice's flag is among them.

        They are counted end to end from 2, since 1 stands for a part that has no mask.
        """
        space = self._interface.actions
        shown = [leaf for leaf in self._interface.leaves if leaf.path[:1] == ("action_mask",)]
        names, tree, start = [input_name(leaf.path) for leaf in shown], {}, 2
        for leaf in shown:
            tree[leaf.path[1:]] = np.arange(start, start := start + math.prod(leaf.shape))
        if "mask" in self.examples:
            names, tree = ["mask"], {(): np.arange(2, 2 + space.own_count)}
        if not (names and space.counts):
            return [], torch.zeros(0)
        flat = Masks(space).flat(_mask_tree(tree, self._interface))
        places = np.resize(flat, sum(space.counts))
        return names, torch.tensor(places)

    def _pick(self, outputs: Tensor, given: dict[str, Tensor]) -> Tensor:
        legal = None
        if self._mask_inputs:
            masks = [given[name].reshape(outputs.shape[0], -1).long() for name in self._mask_inputs]
            ones = torch.ones_like(masks[0][:, :1])
            legal = torch.cat([ones, ones, *masks], 1)[:, self._mask_places] != 0
        picks: Tensor = self._spec.distribution.mode(outputs, legal)
        return picks

    def _act(self, picks: Tensor) -> list[Tensor]:
        space = self._interface.actions
        if not space.leaves:
            return [_decoded(picks, space)]
        return [_decoded(picks[:, span], own) for own, span in leaf_spaces(space)]


def _decoded(picks: Tensor, space: ActionSpace) -> Tensor:
    dtype = getattr(torch, space.dtype)
    if not space.counts:
        centre, radius, low, high = _doubles(axes(space)).T
        action = torch.minimum(torch.maximum(centre + radius * picks.double(), low), high)
        action = action if dtype.is_floating_point else action.round()
        return action.to(dtype).reshape(-1, *space.shape)
    picks = picks.long() % space.wrap if space.wrap else picks.long()
    if space.buttons:
        return torch.tensor(space.buttons)[picks[:, 0]].to(dtype)
    return (picks + torch.tensor(space.starts)).to(dtype).reshape(-1, *space.shape)
