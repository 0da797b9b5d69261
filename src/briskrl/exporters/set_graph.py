"""A set network's policy as one torch module, which takes any number of rows."""

import torch
from torch import Tensor

from briskrl.core.arrays import Doubles
from briskrl.core.scaling import Scaling
from briskrl.core.specs import POLICY, PolicySpec
from briskrl.engines.torch.feed import scaled
from briskrl.engines.torch.network import Module
from briskrl.engines.torch.sets import SetHead
from briskrl.envs.spaces.codecs import Interface
from briskrl.exporters.graph import Graph, input_name


class SetGraph(Graph):
    """Its spec has a few rows in each set. It reads the plain inputs as if there were no more."""

    def __init__(
        self,
        network: Module,
        spec: PolicySpec,
        interface: Interface,
        scaling: Scaling,
        takes_mask: bool,
    ) -> None:
        super().__init__(network, spec, interface, scaling, takes_mask)
        assert spec.sets
        self._sets = [input_name(interface.leaves[number].path) for number in interface.sets]
        rows: list[Doubles] = [scaling.parts[0][:, x.span][:, : x.columns] for x in spec.sets.each]
        self._row_scaling = [torch.tensor(each) for each in rows]
        self.free_axes = {name: (f"rows_{k}",) for k, name in enumerate(self._sets)}
        if spec.pointed:
            self.free_axes |= dict.fromkeys(self._mask_inputs, ("choices",))

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        given, head = dict(zip(self.examples, values, strict=True)), self.network.heads[POLICY]
        assert isinstance(head, SetHead)
        blank = {
            name: given[name].new_zeros(given[name].shape[0], *self.examples[name].shape[1:])
            for name in self.free_axes
        }
        (vector,) = map(scaled, self._parts(given | blank), self._scaling)
        goals = [column.expand(vector.shape[0], -1) for column in self._columns]
        raw = [given[name].double() for name in self._sets]
        real = [(rows != 0).any(2) for rows in raw]
        outputs = head.on_sets(
            torch.cat([vector, *goals], 1), [*map(scaled, raw, self._row_scaling)], real
        )
        if (pointer := self._interface.pointer) is None:
            return (*self._act(self._pick(outputs, given)),)
        extra = torch.ones_like(outputs[:, real[pointer].shape[1] :], dtype=torch.bool)
        is_there = torch.cat([real[pointer], extra], 1)
        legal = given[self._mask_inputs[0]] != 0 if self._mask_inputs else is_there | True
        # A legal choice whose row is there beats one that is only legal.
        ranks = legal.float() * (1 + is_there.float())
        is_best = ranks == ranks.amax(1, keepdim=True)
        lowest = torch.tensor(torch.finfo(torch.float32).min)
        return (*self._act(torch.where(is_best, outputs, lowest).argmax(1, keepdim=True)),)
