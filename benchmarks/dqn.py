"""DQN and its replay."""

import timeit
from functools import partial

import numpy as np

from benchmarks.harness import Result, ours, peer, side_by_side
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionSpec, Part, PolicySpec
from briskrl.replay.buffer import Replay, Window, bytes_per_step


def _on_cartpole(rollout_length: int) -> Result:
    # The peer's rollouts are 4 steps. Both sides' first 256 steps, with the heat-up, are not timed.
    job = {"env": "CartPole-v1", "algo": "dqn", "steps": 20_000, "rollouts": 20_000}
    sb3 = partial(peer, "sb3", **job, skip=64)
    settings = {"rollout_length": rollout_length}
    mine = partial(ours, **job, preset="sb3", settings=settings, skip=256 // rollout_length)
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)


def dqn_cartpole_throughput() -> Result:
    """In the peer's own order: four steps, and then an update."""
    return _on_cartpole(rollout_length=4)


def dqn_cartpole_batched() -> Result:
    """As many updates, made eight at a time."""
    return _on_cartpole(rollout_length=32)


def dqn_pong_throughput() -> Result:
    """Both sides cut the heat-up to 100 steps, so that what is timed includes learning."""
    job = {"env": "PongNoFrameskip-v4", "algo": "dqn", "skip": 40}
    sb3 = partial(peer, "sb3", **job, zoo=True, rollouts=120)
    mine = partial(ours, **job, preset="sb3", settings={"heatup_steps": 100}, rollouts=250)
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)


def _prioritised_round(steps: int) -> partial[None]:
    spec, chance = (
        PolicySpec(parts=(Part((4,), "float32"),), actions=ActionSpec((2,))),
        np.random.default_rng(0),
    )
    replay = Replay(spec, steps, 1, 0.6, chance)
    replay.add(Rollout.empty(spec, steps - 1, 1))
    replay.prioritize(np.arange(steps - 1), chance.random(steps - 1))

    def draw_and_update(errors: np.ndarray) -> None:
        replay.prioritize(replay.sample(len(errors), Window(0, 1, 3), 0.4).starts, errors)

    return partial(draw_and_update, chance.random(32))


def replay() -> Result:
    """Bytes for an Atari step, and microseconds to draw 32 steps and update their priorities."""
    rounds = [_prioritised_round(steps) for steps in (100_000, 1_000_000)]
    seconds = [[timeit.timeit(each, number=2000) / 2000 for each in rounds] for _ in range(15)]
    small, large = (1e6 * np.median(seconds, axis=0)).tolist()
    atari = PolicySpec(parts=(Part((1, 84, 84), "uint8"),), actions=ActionSpec((18,)), stack=4)
    costs = {"us_at_100k": small, "us_at_1m": large, "ratio": large / small}
    return {"bytes_per_step": bytes_per_step(atari)} | costs
