"""Builds the loop and its parts from a plan."""

import functools
from contextlib import ExitStack, closing

from briskrl.acting.actor import Actor
from briskrl.core.arrays import Arrays, State
from briskrl.core.protocols import Pool
from briskrl.core.rollout import owner_of
from briskrl.envs.rivalry import Rivalry
from briskrl.envs.shared import SharedEnv
from briskrl.pools.local import LocalPool
from briskrl.run.checkpoint.best import BestCheckpoint
from briskrl.run.checkpoint.policies import policy_state
from briskrl.run.evaluate.evaluator import Evaluator
from briskrl.run.evaluate.scheduler import EvalScheduler
from briskrl.run.evaluate.selection import PolicySelection
from briskrl.run.evaluate.spread import spread_over
from briskrl.run.plan.evaluation import evaluator_elsewhere
from briskrl.run.plan.prepare import Plan
from briskrl.run.race.heats import Heats, evaluation_steps
from briskrl.run.race.race import Candidate, Race
from briskrl.run.train.clock import Clock
from briskrl.run.train.interleaving import Hook, KernelInterleaving
from briskrl.run.train.loop import Loop
from briskrl.run.train.monitor import Monitor
from briskrl.run.train.opponents import OpponentPool
from briskrl.run.train.recorder import Recorder
from briskrl.run.train.statistics import RunStatistics
from briskrl.run.train.workers import one_thread, ready_pool, start_pool
from briskrl.system.interrupts import Stop

_LIMITS_EVALUATION = 3  # times the usual share of the run, since a limit takes episodes to confirm


def assemble(plan: Plan, clock: Clock, stop: Stop, stack: ExitStack) -> Loop:
    """None of the parts writes anything yet."""
    run_spec, instances = plan.run_spec, plan.instances
    settings, laid = run_spec.settings, [(each.run_spec, each.layout) for each in plan.candidates]
    pool = stack.enter_context(closing(start_pool(laid, instances.first)))
    for engine in {layout.engine for _, layout in laid}:
        stack.enter_context(one_thread(engine))
    race = Race(plan.candidates, stats := RunStatistics(settings.env.cost_limits))
    signals = race.signals()
    selection = _selection(plan, stop)
    pool = ready_pool(pool, laid, stack)
    _share_evaluation(plan, pool, selection.evaluator(0), stop)
    if run_spec.rollouts_at_once > 1:
        _interleave(pool, race.playing)
    monitor = Monitor(plan.folder, clock, plan.vitals)
    rivalry = Rivalry([*run_spec.task.agent_policies]) if run_spec.if_competitive else None
    games = settings.run.env_list or ()
    recorder = Recorder(plan.folder, signals, stats, clock, monitor, games, rivalry)
    recorder.expect(race.playing.team.first.signals)
    stack.callback(recorder.close)
    steps = evaluation_steps(settings.run, instances.cost.seconds, run_spec.step_worth)
    heats = Heats(race, selection, recorder, clock, stop, steps, borrows_env=instances.is_shared)
    heats.publish()
    first, agents = instances.first, settings.agents
    return Loop(
        pool=pool,
        race=race,
        heats=heats,
        recorder=recorder,
        selection=selection,
        limits=settings.limits,
        horizon_at=settings.run.horizon_at,
        clock=clock,
        stop=stop,
        shared_env=first if instances.is_shared and isinstance(first, SharedEnv) else None,
        opponents=OpponentPool(agents.pool_size, settings.run.seed) if agents.self_play else None,
        group=int(settings.needs.is_asynchronous),
        depth=settings.needs.queue_depth,
    )


def _interleave(pool: Pool, candidate: Candidate) -> None:
    """Lets the learner work inside the kernel of the one actor, which is in this process."""
    assert isinstance(pool, LocalPool)
    (actor, arrays), agent = pool.inline, candidate.team.first
    assert isinstance(actor, Actor) and agent.store
    (selector,) = actor.selectors
    hook = Hook(candidate.slots[0][arrays], selector.network.weights, selector.hook)
    agent.store.interleaving = KernelInterleaving(agent.setup, agent.store.replay, hook)


def _share_evaluation(plan: Plan, pool: Pool, evaluator: Evaluator, stop: Stop) -> None:
    _, run_spec, layout, _, _, (task, _) = plan.candidates[0]
    make = evaluator_elsewhere(task, run_spec, layout.engine)
    if make and not plan.is_race and isinstance(pool, LocalPool) and pool.size > 1:
        evaluator.helpers = spread_over(pool, make, stop)


def _selection(plan: Plan, stop: Stop) -> PolicySelection:
    @functools.cache
    def evaluator(candidate: int) -> Evaluator:
        _, own, layout, _, _, (task, env) = plan.candidates[candidate]
        players = own.players(layout.engine)
        # If the acting kernels need compiling, it happens here once, and not in every worker.
        players[0].advance()
        players[0].decide()
        matchmaking, trained = own.matchmaking(0, 1), own.task.interface
        return Evaluator(task, env, players, own.settings, matchmaking=matchmaking, trained=trained)

    def describe(parameters: Arrays) -> State:
        return policy_state(plan.candidates[owner_of(parameters)].run_spec, parameters)

    evaluator(0)
    _, run_spec, layout, _, _, (task, env) = plan.candidates[0]
    settings, duel = run_spec.settings, None
    if matchmaking := run_spec.matchmaking(earlier=1, random=0):
        ours, theirs = run_spec.players(layout.engine), run_spec.players(layout.engine)
        duel = Evaluator(task, env, ours, settings, "duel", matchmaking, theirs)
    pace = layout.parallelism / settings.needs.step_cost
    pace /= _LIMITS_EVALUATION if settings.env.cost_limits else 1
    target, tries_early = settings.limits.target, run_spec.tries_target_early
    scheduler = EvalScheduler(settings.evaluation, pace, target, tries_early, run_spec.step_worth)
    best = BestCheckpoint(plan.folder, describe)
    return PolicySelection(evaluator, scheduler, best, stop, settings.env.idle_penalty, duel)
