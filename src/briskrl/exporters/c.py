"""A whole policy as one C99 header. The template has the code, and this has the numbers."""

import functools
import math
import re
from typing import Any, NamedTuple

import jinja2
import msgspec
import numpy as np

from briskrl.acting.feedback import FEEDBACK, has_feedback
from briskrl.core.arrays import Array, Floats
from briskrl.core.distribution import Steerable
from briskrl.core.errors import InputError
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER, MOST_ROWS, POLICY, PolicySpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.layers import Dense, size_of
from briskrl.envs.spaces import sets
from briskrl.envs.spaces.actions import axes
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.envs.spaces.nested_actions import leaf_spaces
from briskrl.envs.spaces.storing import Observations
from briskrl.kernels import attention
from briskrl.kernels.layer_norm import EPSILON
from briskrl.kernels.mlp import TANH_BOTTOM, TANH_TOP
from briskrl.kernels.sets import COUNT_SCALE

_MOST_WEIGHTS = 20_000_000
_IN_A_LINE = 8  # numbers


class _Layer(NamedTuple):
    """Its matrix is [inputs, outputs], so that its loop vectorises with no reordering of sums."""

    dense: Dense
    matrix: Floats
    vectors: Floats  # the biases, and then any LayerNorm's gains and biases
    source: str
    target: str


def require_plain(spec: PolicySpec) -> None:
    layers = (layer for branch in Architecture(spec).branches for layer in branch)
    if not all(isinstance(layer, Dense) for layer in layers):
        kind = "a custom encoder" if spec.network == "custom" else "convolutions"
        raise InputError(
            f"a C header can't hold the {spec.network} network, which has {kind}. Export it as "
            "ONNX, or train with --set network=mlp."
        )


def _literal(number: Any) -> str:
    if isinstance(number, int | np.integer):
        return str(number)
    if math.isinf(number):
        return "-INFINITY" if number < 0 else "INFINITY"
    return f"{number!s}f" if isinstance(number, np.float32) else repr(float(number))


def _initializer(numbers: Array) -> str:
    texts = [_literal(number) for number in np.ravel(numbers)]
    lines = (", ".join(texts[k : k + _IN_A_LINE]) for k in range(0, len(texts), _IN_A_LINE))
    return "{\n    " + ",\n    ".join(lines) + "\n}"


def _comment(text: str) -> str:
    """The user's keys must not end a comment, or splice a line onto it."""
    return re.sub(r"[^A-Za-z0-9_ .,'()\[\]-]", "_", text)[:200]


def _span(start: int, size: int) -> str:
    return f"[{start}]" if size == 1 else f"[{start} to {start + size - 1}]"


@functools.cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("briskrl", "exporters"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"initializer": _initializer, "literal": _literal}
    return templates.get_template("policy.h.jinja")


class Header:
    def __init__(
        self,
        spec: PolicySpec,
        interface: Interface,
        weights: Floats,
        scaling: Scaling,
        takes_mask: bool,
        name: str | None,
        rows: tuple[int, ...] = (),
    ) -> None:
        """`rows` are the usual counts of any sets, which the spec has a few rows of."""
        self._rows = rows
        self._name = "policy" if name is None else name
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", self._name):
            raise InputError("--name must be a letter, and then up to 39 letters, digits or _.")
        require_plain(spec)
        if interface.screen:
            raise InputError("a C header can't shrink a game's screen. Export it as ONNX.")
        if len(weights) > _MOST_WEIGHTS or not np.isfinite(weights).all():
            raise InputError(f"a C header takes up to {_MOST_WEIGHTS:,} weights, all finite.")
        self._spec, self._interface = spec, interface
        self._weights, self._scaling = weights, scaling
        self._takes_mask, self._architecture = takes_mask, Architecture(spec)
        self._order = interface.order or range(len(interface.leaves))
        space = interface.actions
        self._actions = (
            leaf_spaces(space) if space.leaves else [(space, slice(0, spec.actions.size))]
        )
        self._action_type = "float" if spec.actions.continuous else "int"

    def usage(self) -> list[str]:
        """How to call it, and where each number goes."""
        interface = sets.resized(self._interface, self._rows)
        name, space, start = self._name, interface.actions, 0
        mask = ", mask" * self._takes_mask
        lines = [
            f"{name}_state state; {name}_reset(&state);",
            f"{name}_act(&state, observation, action{mask});",
        ]
        for leaf in (interface.leaves[number] for number in self._order):
            how = {"choices": ", one-hot", "text": ", hashed to bits"}.get(leaf.kind, "")
            lines.append(
                f"  float observation{_span(start, leaf.size)}: {_comment(leaf.name)}{how}"
            )
            start += leaf.size
        names, start = [leaf.name for leaf in space.leaves] or ["action"], 0
        for own, (_, span) in zip(names, self._actions, strict=True):
            size = span.stop - span.start
            lines.append(f"  {self._action_type} action{_span(start, size)}: {_comment(own)}")
            start += size
        if self._takes_mask:
            lines.append(f"  unsigned char mask{_span(0, space.own_count)}: 1 for a legal choice")
        for k, number in enumerate(interface.sets):
            own = _comment(interface.leaves[number].name)
            lines.append(f"After a reset, {name}_set_rows(&state, {k}, rows) resizes {own}.")
        return lines

    def text(self) -> str:
        spec, space, architecture = self._spec, self._interface.actions, self._architecture
        sources = Observations(self._interface.leaves).sources(self._order)
        goal = spec.distribution.columns() if isinstance(spec.distribution, Steerable) else {}
        starts = np.cumsum([0, *map(math.prod, architecture.shapes)]).tolist()
        columns = dict(zip(spec.input_columns, starts[len(spec.parts) :], strict=False))
        encoder, copies = self._encoder(starts)
        placed = [*architecture.placed(POLICY)]
        set_network = self._set_network(placed) if spec.sets else None
        head = set_network["layers"] if set_network else self._chain(placed, "features", "outputs")
        hidden = (layer.dense.outputs for layer in (*encoder, *head) if "hidden" in layer.target)
        return _template().render(
            sets=set_network,
            usual=Codec(sets.resized(self._interface, self._rows)),
            p=self._name,
            usage=self.usage(),
            spec=spec,
            architecture=architecture,
            sources=np.concatenate(sources),
            scaling=np.concatenate(self._scaling.parts, axis=1),
            parts=list(
                zip(np.cumsum([0, *map(len, sources)]).tolist(), map(len, sources), strict=False)
            ),
            constants=[
                (at, np.array(goal[c.name], np.float32))
                for c, at in columns.items()
                if c.name in goal
            ],
            feedback=next(at for c, at in columns.items() if c.name == FEEDBACK)
            if has_feedback(spec)
            else None,
            encoder=encoder,
            copies=copies,
            lstm=self._lstm(),
            head=head,
            widest=max(hidden, default=0),
            has_norm=any(layer.dense.norm for layer in (*encoder, *head)),
            tanh=np.array([TANH_TOP, TANH_BOTTOM], np.float32),
            epsilon=EPSILON,
            kind=msgspec.to_builtins(spec.distribution)["kind"],
            distribution=spec.distribution,
            takes_mask=self._takes_mask,
            space=space,
            counts=np.array(space.counts, np.int64),
            firsts=np.array(space.starts, np.int64),
            axes=np.array(axes(space), np.float64),
            action_type=self._action_type,
            results=[
                (index, bool(own.low) and np.dtype(own.dtype).kind != "f")
                for own, span in self._actions
                for index in range(span.start, span.stop)
            ],
            float32=np.float32,
            outer=np.outer,
        )

    def _set_network(self, placed: list[tuple[int, Any]]) -> dict[str, Any]:
        interface, network = self._interface, self._architecture.set_networks[POLICY]
        depth = len(network.encoders[0])
        first, last = depth * len(interface.sets), len(placed) - len(network.pointer)
        targets = ["hidden", *["projected"] * self._spec.attention, "encoded"]
        layers = []
        for k in range(first):  # the last layer reads any attention's results beside `hidden`
            source = "hidden" if k % depth else "row"
            layers += self._chain(placed[k : k + 1], source, targets[k % depth])
        layers += self._chain(placed[first:last], "pooled", "outputs")
        layers += self._chain(placed[last : last + 1], "encoded", "key")
        layers += self._chain(placed[last + 1 :], "key", "&worth")
        leaves = []  # in the observation's order: each one's size here, and any set that sizes it
        for number in self._order:
            leaf = interface.leaves[number]
            is_mask = leaf.path == ("action_mask",) and interface.pointer is not None
            own = interface.sets.index(number) if number in interface.sets else None
            leaves.append({"size": leaf.size, "set": own, "is_mask": is_mask})
        return {
            "layers": layers,
            "context": range(first, last),
            "plain": network.plain,
            "width": network.encoders[0][0].outputs,
            "leaves": leaves,
            "rows": self._rows,
            "extra": sets.extra_choices(interface),
            # Attention keeps each row's projection in the state.
            "most_rows": sets.room_for(max(self._rows)) if self._spec.attention else MOST_ROWS,
            "depth": depth,
            "attention": attention,
            "count_scale": np.float32(COUNT_SCALE),
        }

    def _encoder(self, starts: list[int]) -> tuple[list[_Layer], list[tuple[int, int, int]]]:
        """The branches' layers, and the inputs that have none: from where, to where, how many."""
        placed, layers, copies, at = self._architecture.placed(ENCODER), [], [], 0
        for branch, start, stop in zip(
            self._architecture.branches, starts, starts[1:], strict=False
        ):
            own = self._chain(
                [next(placed) for _ in branch], f"inputs + {start}", f"features + {at}"
            )
            layers += own
            copies += [] if own else [(start, at, stop - start)]
            at += own[-1].dense.outputs if own else stop - start
        return layers, copies

    def _chain(self, placed: list[tuple[int, Any]], source: str, target: str) -> list[_Layer]:
        layers = []
        for depth, (offset, dense) in enumerate(placed):
            own = self._weights[offset : offset + size_of(dense)]
            size = dense.inputs * dense.outputs
            into = target if depth == len(placed) - 1 else f"hidden[{depth % 2}]"
            layers.append(
                _Layer(dense, own[:size].reshape(dense.outputs, -1).T, own[size:], source, into)
            )
            source = into
        return layers

    def _lstm(self) -> _Layer | None:
        """As one dense layer, on the features and then the hidden state."""
        if not (lstm := self._architecture.lstm):
            return None
        gates, end = 4 * lstm.outputs, self._architecture.spans[ENCODER].stop
        edges = np.cumsum([gates * lstm.inputs, gates * lstm.outputs])
        by_input, by_hidden, biases = np.split(self._weights[end - lstm.size : end], edges)
        matrix = np.hstack([by_input.reshape(gates, -1), by_hidden.reshape(gates, -1)]).T
        dense = Dense(len(matrix), gates, None)
        return _Layer(dense, matrix, biases.reshape(2, -1).sum(0), "features", "gates")
