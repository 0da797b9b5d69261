"""Runs the benchmarks named, or all of them. Each writes bench/<date>/<name>.json."""

import json
import sys

from benchmarks import actors, atari, cluster, doom, dqn, insight, sections, small, soak
from benchmarks.harness import OUT

ALL = (
    *(atari.pong, atari.pong_throughput, atari.pong_running_reward, atari.pong_a2c),
    *(small.cartpole_kl, small.cartpole_throughput, small.pendulum_throughput),
    *(small.cartpole_race, small.lunarlander_race, small.defaults, small.layouts),
    *(small.tiny_tasks, small.first_compilation),
    *(dqn.dqn_cartpole_throughput, dqn.dqn_pong_throughput, dqn.dqn_defaults, dqn.dqn_pong),
    dqn.replay,
    *(
        actors.pong_impala,
        actors.pong_a3c,
        actors.pong_apex,
        actors.pong_r2d2,
        actors.actor_tiny_tasks,
    ),
    *(sections.sections, cluster.cluster, cluster.lost_node),
    *(doom.doom_health, doom.doom_health_supreme, doom.doom_battle, doom.doom_goals),
    *(soak.soak, soak.long_run),
    *(insight.diagnoses, insight.recording, insight.large_report),
)


def main(names: list[str]) -> None:
    known = {benchmark.__name__: benchmark for benchmark in ALL}
    if strange := set(names) - set(known):
        sys.exit(f"unknown benchmark {', '.join(strange)}. Choose from: {', '.join(known)}.")
    for name in names or known:
        print(f"== {name}", flush=True)
        text = json.dumps(known[name](), indent=2)
        OUT.mkdir(parents=True, exist_ok=True)
        (OUT / f"{name}.json").write_text(f"{text}\n")
        print(text, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
