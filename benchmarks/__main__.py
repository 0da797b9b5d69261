"""Runs the `short` benchmarks, the `long` ones, or those named, and publishes each result."""

import sys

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
    memory,
    owners,
    publish,
    release,
    search,
    sections,
    sets,
    small,
    soak,
    suite,
    threads,
    working_day,
)

SHORT = (
    *(atari.pong_throughput, atari.rl_games_throughput, dqn.dqn_pong_throughput),
    *(small.cartpole_throughput, dqn.dqn_cartpole_throughput, small.pendulum_throughput),
    *(small.cartpole_race, small.lunarlander_race, small.first_compilation, dqn.replay),
    *(insight.diagnoses, insight.recording, insight.large_report, memory.memory),
    *(continuous.sac_throughput, continuous.td3_throughput, continuous.sac_pendulum_throughput),
    *(continuous.sac_pendulum, continuous.hindsight),
    *(dqn.dqn_cartpole_batched, small.lstm_throughput, small.wide_lstm_throughput),
    *(batches.batch_throughput, compiled.compiled_throughput, threads.threads),
    *(release.release, release.value_checks, release.own_algorithm),
    *(working_day.fine_tuning, working_day.cloning, working_day.act_batch, owners.header),
)
LONG = (
    *(atari.pong, atari.pong_running_reward, atari.sticky_pong, atari.blanked_pong),
    *(atari5.atari5_short, atari5.atari5_long, atari5.breakout, atari.race, atari.rl_games_race),
    *(sections.section_a3c, sections.section_impala, sections.section_apex, sections.section_r2d2),
    *(sections.section_a3c_mended, sections.section_impala_mended),
    *(agents.tictactoe, agents.connect_four, agents.simple_spread),
    *(owners.battery_limits, owners.hopper_limit, owners.critic_inputs, owners.long_first_run),
    *(sets.jobs, sets.tours, sets.sets_throughput, compiled.compiled_drone, everything.everything),
    *(small.tiny_tasks, small.layouts),
    *(hardware.pong_cores, hardware.pong_gpu, hardware.crossover, hardware.gpu_throughput),
    *(suite.suite_ppo, suite.suite_ppo_long, suite.suite_dqn, suite.suite_actor_learners),
    *(suite.suite_auto, suite.suite_sb3_ppo, suite.suite_sb3_dqn),
    *(doom.doom_health, doom.doom_health_supreme, doom.doom_battle, doom.doom_goals),
    *(cluster.cluster, cluster.learner_cost, cluster.ray_scaling),
    *(cluster.lost_node, soak.soak, soak.long_run),
    *(search.tune_lander, search.tune_sb3, cluster.tune_nodes),
    *(continuous.pendulum_curves, continuous.sac_hopper, continuous.sac_walker),
    *(continuous.sac_cheetah, continuous.sac_ant, continuous.sac_bipedal, continuous.sbx_race),
)


def main(names: list[str]) -> None:
    every = (*SHORT, *LONG, first_run.first_run)  # which needs packages of its own
    known = {"short": SHORT, "long": LONG} | {each.__name__: (each,) for each in every}
    if not names or not set(names) <= set(known):
        sys.exit(f"name some of these benchmarks: {', '.join(known)}.")
    for benchmark in (each for name in names for each in known[name]):
        print(f"== {benchmark.__name__}", flush=True)
        result = benchmark()
        if "skipped" in result:
            print(f"Skipped: {result['skipped']}.")
        else:
            print(publish.save(benchmark.__name__, result), flush=True)
            publish.refresh()


if __name__ == "__main__":
    main(sys.argv[1:])
