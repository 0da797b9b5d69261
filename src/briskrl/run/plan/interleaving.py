"""Decides whether a run can learn between its steps, in the actor's kernel."""

from briskrl.algorithms import BUILT_IN
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.model import LEAST_SHARED
from briskrl.run.plan.layout import Layout
from briskrl.run.plan.spec import RunSpec

_MOST_NUMBERS = 2**22  # in the inputs of all the updates of one go


def rollouts_at_once(run_spec: RunSpec, layout: Layout) -> int:
    """As many as its settings ask for, or 1. See `train.interleaving`."""
    settings, spec = run_spec.settings, run_spec.policy
    needs, env = settings.needs, settings.env
    if needs.rollouts_at_once == 1 or settings.run.algo not in BUILT_IN:
        return 1
    is_alone = settings.run.num_envs == 1 and not layout.cluster_cpus
    is_one_env = settings.is_compiled or run_spec.task.is_single
    is_plain = len(spec.parts) == 1 and not (spec.columns or spec.sets or spec.memory)
    is_mlp = layout.engine == "compiled" and spec.network == "mlp"
    if not (is_alone and is_one_env and is_plain and is_mlp) or env.idle_penalty:
        return 1
    # Python costs little beside a larger update, which threads can share.
    is_small = needs.minibatch_steps * Architecture(spec).work <= LEAST_SHARED
    cells = needs.rollouts_at_once * needs.updates_per_rollout * needs.minibatch_steps
    return needs.rollouts_at_once if is_small and cells * spec.inputs <= _MOST_NUMBERS else 1
