"""An MLP's whole decision in one kernel."""

from collections.abc import Iterator

from briskrl.core.arrays import Array, Bools, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled.mlp import act, forward_by_row
from briskrl.kernels.inputs import gather
from briskrl.kernels.sampling import choose


@kernel
def decide_rows(
    seen: tuple[Array, Ints, Ints, Doubles, int, bool, Floats, int],
    network: tuple[Floats, Ints, Ints, Floats],
    greedy: bool,
    rules: tuple[Ints, Bools, Bools, Doubles, Doubles],
    decided: tuple[Floats, Floats, Floats, Floats],
) -> Iterator[tuple[int, int]]:
    """Decides a rollout's next row each time that it is resumed, and yields as `choose` returns.

    Handing arrays to a kernel costs more than so small a network does. A generator gets them once.
    Values are filled in as it ends.
    """
    stored, episode_step, cells, scaling, stack, differences, inputs, offset = seen
    weights, policy, critic, kept = network
    head, action, log_prob, value = decided
    for t in range(len(episode_step)):
        gather(stored, episode_step, cells[t], scaling, stack, differences, inputs, offset)
        act(weights, policy, critic[:0], inputs, kept, head[t], value[t])
        yield choose(t, greedy, rules, head, action, log_prob)
    # Values can wait until the environments have stopped pushing the weights out of the cache.
    for t in range(len(episode_step) if len(critic) else 0):
        gather(stored, episode_step, cells[t], scaling, stack, differences, inputs, offset)
        forward_by_row(weights, critic, inputs, kept)
        for b in range(len(inputs)):
            value[t, b] = kept[len(critic) - 1, b]
