"""DQN beside Stable-Baselines3's."""

from functools import partial

from benchmarks.harness import Result, ours, peer, side_by_side


def dqn_cartpole_throughput() -> Result:
    """In the peer's own order: four steps, and then an update. The first 256 steps aren't timed."""
    job = {"env": "CartPole-v1", "algo": "dqn", "steps": 20_000, "rollouts": 20_000, "skip": 64}
    sb3 = partial(peer, "sb3", **job)
    mine = partial(ours, **job | {"skip": 2}, preset="sb3")  # its callback comes every 128 steps
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)


def dqn_pong_throughput() -> Result:
    """Both sides cut the heat-up to 100 steps, so that what is timed includes learning."""
    job = {"env": "PongNoFrameskip-v4", "algo": "dqn", "skip": 40}
    sb3 = partial(peer, "sb3", **job, zoo=True, rollouts=120)
    mine = partial(ours, **job, preset="sb3", settings={"heatup_steps": 100}, rollouts=250)
    return side_by_side(mine, {f"threads {n}": partial(sb3, threads=n) for n in (1, 2)}, 3)
