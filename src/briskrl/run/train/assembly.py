"""Builds the loop and its parts from a plan."""

import functools
from contextlib import ExitStack, closing

from briskrl.algorithms.team import Team
from briskrl.envs.rivalry import Rivalry
from briskrl.envs.shared import SharedEnv
from briskrl.run.checkpoint.best import BestCheckpoint
from briskrl.run.checkpoint.policies import policy_state
from briskrl.run.evaluate.evaluator import Evaluator
from briskrl.run.evaluate.scheduler import EvalScheduler
from briskrl.run.evaluate.selection import PolicySelection
from briskrl.run.plan.prepare import Plan
from briskrl.run.train.clock import Clock
from briskrl.run.train.loop import Loop
from briskrl.run.train.monitor import Monitor
from briskrl.run.train.opponents import OpponentPool
from briskrl.run.train.recorder import Recorder
from briskrl.run.train.workers import one_thread, ready_pool, start_pool
from briskrl.system.interrupts import Stop


def assemble(plan: Plan, clock: Clock, stop: Stop, stack: ExitStack) -> Loop:
    """None of the parts writes anything yet."""
    run_spec, layout = plan.run_spec, plan.layout
    settings, task = run_spec.settings, run_spec.task
    pool = stack.enter_context(closing(start_pool(run_spec, layout, plan.instances.first)))
    stack.enter_context(one_thread(layout.engine))
    team = Team([run_spec.agent(layout, plan.goals, k) for k in range(len(run_spec.policies))])

    players = run_spec.players(layout.engine)
    # If the acting kernels need compiling, it happens here once, and not in every worker.
    players[0].advance()
    players[0].decide()
    evaluator = Evaluator(task, plan.env, players, settings, matchmaking=run_spec.matchmaking(0, 1))
    duel = None
    if matchmaking := run_spec.matchmaking(earlier=1, random=0):
        ours, theirs = run_spec.players(layout.engine), run_spec.players(layout.engine)
        duel = Evaluator(task, plan.env, ours, settings, "duel", matchmaking, theirs)
    best = BestCheckpoint(plan.folder, functools.partial(policy_state, run_spec))
    pace = layout.parallelism / settings.needs.step_cost
    target, tries_early = settings.limits.target, run_spec.tries_target_early
    scheduler = EvalScheduler(settings.evaluation, pace, target, tries_early)
    pool = ready_pool(pool, run_spec, layout, stack)
    monitor = Monitor(plan.folder, clock, plan.vitals)
    rivalry = Rivalry([*task.agent_policies]) if run_spec.if_competitive else None
    recorder = Recorder(
        plan.folder, team.first.signals, clock, monitor, settings.run.env_list or (), rivalry
    )
    stack.callback(recorder.close)
    selection = PolicySelection(evaluator, scheduler, best, stop, settings.env.idle_penalty, duel)
    first, agents = plan.instances.first, settings.agents
    return Loop(
        specs=run_spec.policies,
        pool=pool,
        team=team,
        recorder=recorder,
        selection=selection,
        limits=settings.limits,
        horizon_at=settings.run.horizon_at,
        clock=clock,
        stop=stop,
        shared_env=first if plan.instances.is_shared and isinstance(first, SharedEnv) else None,
        opponents=OpponentPool(agents.pool_size, settings.run.seed) if agents.self_play else None,
        group=int(settings.needs.is_asynchronous),
        depth=settings.needs.queue_depth,
    )
