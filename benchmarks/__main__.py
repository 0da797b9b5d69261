"""Runs the `short` benchmarks, the `long` ones, or those named, and publishes each result."""

import sys
from pprint import pprint

from benchmarks import (
    agents,
    atari,
    atari5,
    batches,
    cluster,
    compiled,
    continuous,
    doom,
    dqn,
    everything,
    first_run,
    hardware,
    insight,
    owners,
    publish,
    search,
    sections,
    sets,
    small,
    soak,
    suite,
    unfinished,
)

SHORT = (
    *(atari.pong_throughput, atari.rl_games_throughput, dqn.dqn_pong_throughput),
    *(small.cartpole_throughput, dqn.dqn_cartpole_throughput, small.lstm_throughput),
    *(small.pendulum_throughput, continuous.sac_pendulum_throughput),
    *(continuous.sac_throughput, continuous.td3_throughput),
    *(batches.batch_throughput, compiled.compiled_throughput, sets.sets_throughput),
    *(small.cartpole_race, small.first_compilation, owners.header),
    insight.diagnoses,
)
LONG = (
    *(atari.pong, atari.pong_running_reward, atari.sticky_pong, atari.race),
    *(atari5.atari5_short, atari5.atari5_long, atari5.breakout),
    sections.sections,
    *(suite.suite_auto, suite.suite_sb3_ppo),
    *(continuous.sac_cheetah, owners.battery_limits, compiled.compiled_drone),
    *(sets.jobs, sets.tours, agents.connect_four, agents.simple_spread),
    *(doom.doom_battle, doom.doom_goals),
    *(search.tune_lander, search.tune_sb3),
    *(cluster.cluster, cluster.learner_cost, cluster.ray_scaling),
    *(cluster.lost_node, cluster.tune_nodes),
    *(hardware.pong_cores, hardware.pong_gpu, hardware.crossover, hardware.gpu_throughput),
)
CHECKS = (soak.soak, everything.everything)  # for developers: the manual has no figure from them


def main(names: list[str]) -> None:
    every = (*SHORT, *LONG, *CHECKS, first_run.first_run)  # the last needs more packages
    known = {"short": SHORT, "long": LONG} | {each.__name__: (each,) for each in every}
    if not names or not set(names) <= set(known):
        sys.exit(f"name some of these benchmarks: {', '.join(known)}.")
    for benchmark in (each for name in names for each in known[name]):
        print(f"== {benchmark.__name__}", flush=True)
        result = benchmark()
        if "skipped" in result:
            print(f"Skipped: {result['skipped']}.")
        elif benchmark in CHECKS:
            pprint(result)
        else:
            print(publish.save(benchmark.__name__, result), flush=True)
            unfinished.forget(benchmark.__name__)
            publish.refresh()


if __name__ == "__main__":
    main(sys.argv[1:])
