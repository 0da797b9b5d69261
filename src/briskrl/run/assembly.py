"""Builds the loop and its parts from a plan."""

import functools
from contextlib import ExitStack, closing

from briskrl.algorithms.team import Team
from briskrl.envs.agents.rivalry import Rivalry
from briskrl.envs.lending import Lender
from briskrl.run.best import BestCheckpoint
from briskrl.run.clock import Clock
from briskrl.run.eval_scheduler import EvalScheduler
from briskrl.run.evaluation import Evaluator
from briskrl.run.interrupts import Stop
from briskrl.run.loop import Loop
from briskrl.run.monitor import Monitor
from briskrl.run.opponents import OpponentPool
from briskrl.run.prepare import Plan
from briskrl.run.recorder import Recorder
from briskrl.run.saved import policy_state
from briskrl.run.selection import PolicySelection
from briskrl.run.workers import one_thread, ready_pool, start_pool


def assemble(plan: Plan, clock: Clock, stop: Stop, stack: ExitStack) -> Loop:
    """None of the parts writes anything yet."""
    recipe, layout = plan.recipe, plan.layout
    settings, task = recipe.settings, recipe.task
    pool = stack.enter_context(closing(start_pool(recipe, layout, plan.instances.first)))
    stack.enter_context(one_thread(layout.engine))
    team = Team([recipe.agent(layout, plan.goals, k) for k in range(len(recipe.specs))])

    players = recipe.players(layout.engine)
    # If the acting kernels need compiling, it happens here once, and not in every worker.
    players[0].advance()
    players[0].decide()
    evaluator = Evaluator(task, plan.env, players, settings, matchmaking=recipe.matchmaking(0, 1))
    duel = None
    if matchmaking := recipe.matchmaking(earlier=1, random=0):
        ours, theirs = recipe.players(layout.engine), recipe.players(layout.engine)
        duel = Evaluator(task, plan.env, ours, settings, "duel", matchmaking, theirs)
    best = BestCheckpoint(plan.folder, functools.partial(policy_state, recipe))
    pace = layout.parallelism / settings.needs.step_cost
    scheduler = EvalScheduler(
        settings=settings.evaluation,
        pace=pace,
        target=settings.limits.target,
        tries_early=recipe.tries_target_early,
    )
    pool = ready_pool(pool, recipe, layout, stack)
    monitor = Monitor(plan.folder, clock, plan.vitals)
    rivalry = Rivalry([*task.agent_policies]) if recipe.if_competitive else None
    recorder = Recorder(
        plan.folder, team.first.signals, clock, monitor, settings.run.env_list or (), rivalry
    )
    stack.callback(recorder.close)
    first, agents = plan.instances.first, settings.agents
    return Loop(
        specs=recipe.specs,
        pool=pool,
        team=team,
        recorder=recorder,
        selection=PolicySelection(
            evaluator,
            scheduler,
            best,
            stop,
            settings.env.idle_penalty,
            duel,
        ),
        limits=settings.limits,
        horizon_at=settings.run.horizon_at,
        clock=clock,
        stop=stop,
        lender=first if plan.instances.is_shared and isinstance(first, Lender) else None,
        opponents=OpponentPool(agents.pool_size, settings.run.seed) if agents.self_play else None,
        group=int(settings.needs.is_asynchronous),
        depth=settings.needs.queue_depth,
    )
