"""A set network's policy, for sets of another size. Its weights stay as they are."""

import numpy as np
from msgspec.structs import replace

from briskrl.acting.player import Player
from briskrl.core.arrays import Doubles
from briskrl.core.scaling import Scaling
from briskrl.core.specs import POLICY, PolicySpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.network import CompiledNetwork
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.envs.spaces.storing import Observations


def resized_spec(spec: PolicySpec, interface: Interface) -> PolicySpec:
    codec = Codec(interface)
    spec = replace(spec, parts=codec.parts, sets=codec.sets, actions=codec.actions)
    if not spec.pointed:
        return spec
    (count,), is_tuple = codec.actions.choices, isinstance(spec.distribution.choices, tuple)
    heads = tuple(replace(x, outputs=count) if x.name == POLICY else x for x in spec.heads)
    distribution = replace(spec.distribution, choices=(count,) if is_tuple else count)
    return replace(spec, heads=heads, distribution=distribution)


def resized_scaling(vector: Doubles, spec: PolicySpec, old: Interface, new: Interface) -> Doubles:
    """`vector` and `spec` are for the `old` interface. All rows of a set have the same scaling."""
    before, after = Scaling(spec), Scaling(resized_spec(spec, new))
    before.vector[:] = vector
    after.value[:], after.critic[:] = before.value, before.critic
    stored = Observations(old.leaves), Observations(new.leaves)
    for was, now in zip(old.leaves, new.leaves, strict=True):
        own = before.parts[0][:, stored[0].place(was).span]
        after.parts[0][:, stored[1].place(now).span] = own[:, np.arange(now.size) % was.size]
    return after.vector


def resized(player: Player, old: Interface, new: Interface) -> Player:
    spec, parameters = player.selector.spec, player.selector.parameters
    own = resized_spec(spec, new)
    other = Player(own, CompiledNetwork(Architecture(own)))
    scaling = resized_scaling(parameters["scaling"], spec, old, new)
    other.selector.adopt(parameters | {"scaling": scaling})
    return other
