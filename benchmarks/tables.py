"""The manual's tables. Each yields its heading, and then a row for each result that there is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median, stdev

from benchmarks.harness import Result
from benchmarks.suite_tasks import TASKS
from briskrl.run.clock import PHASES

Rows = Iterator[Sequence[object]]

NAMES = {"apex": "Ape-X"} | {
    algo: algo.upper()
    for algo in ("ppo", "a2c", "a3c", "impala", "dqn", "r2d2", "dfp", "sac", "td3")
}
_SB3 = "Stable-Baselines3"


def _verdict(is_met: bool, goal: str) -> str:
    return goal if is_met else f"{goal}: **missed**"


def _times(run: Result) -> tuple[str, ...]:
    return f"{run['seconds']:.0f}", f"{run['E']:.0f}", f"**{run['in_E']:.2f}**", f"{run['steps']:,}"


def hardware(results: Result) -> Rows:
    yield "Hardware", "Benchmarks"
    names = defaultdict(list)
    for name, machine in results["hardware"].items():
        names[machine].append(f"`{name}`")
    for machine, measured in names.items():
        yield machine, "all" if len(names) == 1 else ", ".join(measured)


def pong(results: Result) -> Rows:
    yield "Seed", "Seconds", "E", "In E", "Steps", "Peak memory", "Saved policy"
    if runs := results.get("pong", {}).get("runs"):
        for run in runs:
            yield run["seed"], *_times(run), f"{run['peak_mb']:.0f} MB", f"{run['stock']:g}"
        keys = ("seconds", "E", "in_E", "steps")
        yield "Median", *_times({key: median(run[key] for run in runs) for key in keys}), "", ""


def pong_time(results: Result) -> Rows:
    yield [phase.capitalize() for phase in PHASES]
    if runs := results.get("pong", {}).get("runs"):
        spent = [sum(run["time"][phase] for run in runs) for phase in PHASES]
        yield [f"{seconds / sum(spent):.0%}" for seconds in spent]


def games(results: Result) -> Rows:
    yield "Game", "At first", "At the end", "Seconds", "E", "In E", "Steps", "Goal"
    for env, run in results.get("games", {}).items():
        goal = f"none; run for {run['allowed']} E"
        if run["target"]:
            is_met = run["stopped_by"] == "target" and run["in_E"] <= run["allowed"]
            goal = _verdict(is_met, f"{run['target']} in {run['allowed']} E")
        scores = (run["curve"]["score"][0], run["recent_mean"])
        yield f"`{env}`", *(f"{score:,.1f}" for score in scores), *_times(run), goal


def _place(entry: tuple[str, Result]) -> tuple[bool, float]:
    """By time and, for those that stopped short, by score."""
    run = entry[1]
    return (False, run["in_E"]) if run["stopped_by"] == "target" else (True, -run["recent_mean"])


def race(results: Result) -> Rows:
    yield "Algorithm", "Seconds", "E", "In E", "Steps", "Training episodes then"
    for algo, run in sorted(results.get("race", {}).items(), key=_place):
        short = "" if run["stopped_by"] == "target" else ": **stopped short**"
        yield (
            f"[{NAMES[algo]}](algorithms/{algo}.md)",
            *_times(run),
            f"{run['recent_mean']:.1f}{short}",
        )


def throughput(results: Result) -> Rows:
    yield "Benchmark", "Job", "Peer", "briskrl's", "The peer's", "Ratio", "Goal"
    for name, job, peer, goal in (
        ("rl_games_throughput", "PPO, Pong", "rl-games, EnvPool", 1),
        ("pong_throughput", "PPO, Pong", _SB3, 2),
        ("dqn_pong_throughput", "DQN, Pong", _SB3, 1.5),
        ("cartpole_throughput", "PPO, CartPole", _SB3, 25),
        ("dqn_cartpole_throughput", "DQN, CartPole", _SB3, 20),
        ("pendulum_throughput", "PPO, Pendulum", "RLtools", 1),
        ("sac_throughput", "SAC, HalfCheetah", _SB3, 2),
        ("td3_throughput", "TD3, HalfCheetah", _SB3, 2),
        ("sac_pendulum_throughput", "SAC, Pendulum", "RLtools", 1),
    ):
        if result := results.get(name):
            rates = (f"{median(result[side]):,.0f}" for side in ("ours", "peer"))
            met = _verdict(result["ratio"] >= goal, f"{goal:g}")
            yield f"`{name}`", job, peer, *rates, f"**{result['ratio']:.3g}**", met


def batches(results: Result) -> Rows:
    yield "Beside", "Steps a second, batched", "Theirs", "Ratio", "Goal"
    if result := results.get("batch_throughput"):
        for name, side, key, goal in (
            ("briskrl on 1,024 separate environments", "separate", "gain", 5),
            (f"{_SB3} on the same batch", "peer", "ratio", 3),
        ):
            rates = (f"{median(result[each]):,.0f}" for each in ("ours", side))
            yield name, *rates, f"**{result[key]:.3g}**", _verdict(result[key] >= goal, str(goal))


def agents(results: Result) -> Rows:
    yield "Benchmark", "Seconds", "Steps", "Measure", "Figure", "Goal"
    for name, opponent, key, goal in (
        ("tictactoe", "random", "lost", 0.01),
        ("connect_four", "random", "won", 0.97),
        ("connect_four", "wins_or_blocks", "won", 0.7),
    ):
        if run := results.get(name):
            shares = [seat[key] for seat in run[opponent].values()]
            is_met = max(shares) < goal if key == "lost" else fmean(shares) >= goal
            who = "plays at random" if opponent == "random" else "takes a win and blocks a loss"
            yield (
                *(f"`{name}`", f"{run['seconds']:.0f}", f"{run['steps']:,}"),
                f"Games {key}, going first and second, against one who {who}",
                "; ".join(f"{share:.1%}" for share in shares),
                _verdict(is_met, f"{'under ' * (key == 'lost')}{goal:.0%}"),
            )
    if run := results.get("simple_spread"):
        yield (
            *("`simple_spread`", f"{run['seconds']:.0f}", f"{run['steps']:,}"),
            *(
                "Mean return of an agent",
                f"{run['score']:.1f}",
                _verdict(run["score"] >= -16, "-16"),
            ),
        )


def equal_time(results: Result) -> Rows:
    yield "Trainer", "Seconds", "Steps", "Mean of the last 16 episodes"
    for name, side in (("briskrl", "ours"), ("rl-games, EnvPool", "peer")):
        if run := results.get("rl_games_race", {}).get(side):
            score = "none had ended" if run["recent_mean"] is None else f"{run['recent_mean']:.1f}"
            yield name, f"{run['seconds']:.0f}", f"{run['steps']:,}", score


def small_races(results: Result) -> Rows:
    yield "Benchmark", "Stopped on", "briskrl, from seed 0", _SB3, "Ratio of medians", "Goal"
    for name, goal in (("cartpole_race", 6), ("lunarlander_race", 4)):
        result = results.get(name, {})
        for rule, runs, ratio in (
            ("greedy episodes", "ours", "ratio"),
            ("training episodes", "same_rule", "same_rule_ratio"),
        ):
            if "same_rule" in result:
                ours = ", ".join(f"{run['seconds']:.1f} s" for run in result[runs])
                theirs = ", ".join(
                    f"{run['seconds']:.1f} s{'' if run['reached'] else ' (stopped short)'}"
                    for run in result["sb3"]
                )
                met = _verdict(result[ratio] >= goal, str(goal))
                yield f"`{name}`", rule, ours, theirs, f"**{result[ratio]:.3g}**", met


def _suite(results: Result, ours: tuple[str, ...], theirs: str, names: list[str]) -> Rows:
    yield "Task", "Seconds", "Mark", "briskrl, seeds 0 to 2", "Its steps (median)", _SB3
    runs = {
        name: each for key in ours for name, each in results.get(key, {}).get("runs", {}).items()
    }
    peers = results.get(theirs, {}).get("runs", {})
    for is_held_out, title in ((False, "Tuned on"), (True, "Held out")):
        passes = []
        for name in (name for name in names if TASKS[name].is_held_out == is_held_out):
            task, own = TASKS[name], runs.get(name, [])
            passes += [run["score"] >= task.mark for run in own]
            steps = f"{median(run['steps'] for run in own):,.0f}" if own else ""
            scores = (_marked(each, task.mark) for each in (own, peers.get(name, [])))
            yield name, task.seconds, f"{task.mark:,}", next(scores), steps, next(scores)
        yield f"*{title}*", "", "", f"*{sum(passes)} of {len(passes)} pass*", "", ""


def _marked(runs: list[Result], mark: float) -> str:
    """Scores that miss the mark are bold."""
    form = ",.0f" if abs(mark) >= 200 else ".3g"
    texts = ((format(run["score"], form), run["score"] >= mark) for run in runs)
    return "; ".join(text if passes else f"**{text}**" for text, passes in texts) or "unmeasured"


def suite_ppo(results: Result) -> Rows:
    return _suite(results, ("suite_ppo", "suite_ppo_long"), "suite_sb3_ppo", list(TASKS))


def suite_dqn(results: Result) -> Rows:
    names = [name for name, task in TASKS.items() if task.has_dqn]
    return _suite(results, ("suite_dqn",), "suite_sb3_dqn", names)


def _each(runs: list[Result], key: str, form: str) -> str:
    return "; ".join(format(run[key], form) for run in runs)


def locomotion(results: Result) -> Rows:
    yield (
        "Benchmark",
        "Task",
        "Saved policy, from seed 0",
        "Seconds",
        "Steps",
        "S",
        "Median time",
        "Goal",
    )
    for name in ("sac_hopper", "sac_walker", "sac_cheetah", "sac_ant", "sac_bipedal"):
        if result := results.get(name):
            runs, s, mark = result["runs"], result["S"], result["mark"]
            score, seconds = (median(run[key] for run in runs) for key in ("fresh", "seconds"))
            columns = (_each(runs, key, ",.0f") for key in ("fresh", "seconds", "steps"))
            met = _verdict(score >= mark and seconds <= s / 20, f"{mark:,} in S/20")
            yield f"`{name}`", result["env"], *columns, f"{s:,.0f}", f"**S/{s / seconds:.0f}**", met


def sac_small(results: Result) -> Rows:
    yield "Benchmark", "Task", "Seconds", "Saved policy, on 100 fresh episodes", "Goal"
    if runs := results.get("sac_pendulum", {}).get("runs"):
        met = _verdict(median(run["seconds"] for run in runs) <= 5, "-200 in 5 s")
        columns = _each(runs, "seconds", ".1f"), _each(runs, "fresh", ".0f")
        yield "`sac_pendulum`", "Pendulum-v1, seeds 0 to 4", *columns, met
    for run in results.get("hindsight", {}).get("runs", ()):
        goal = "95% in 120 s" if run["is_on"] else "under 95%"
        met = _verdict((run["success"] >= 0.95) == run["is_on"], goal)
        task = f"{run['env'].partition(':')[2]}, hindsight {'on' if run['is_on'] else 'off'}"
        yield "`hindsight`", task, f"{run['seconds']:.0f}", f"{run['success']:.0%} succeed", met


def pendulum_curves(results: Result) -> Rows:
    yield "Steps", *(f"to {n},000" for n in range(1, 6))
    for algo, both in results.get("pendulum_curves", {}).items():
        for name, side in (("briskrl", "ours"), (_SB3, "peer")):
            spans = zip(*both[side], strict=True)
            cells = (f"{fmean(span):,.0f} ± {stdev(span) / len(span) ** 0.5:.0f}" for span in spans)
            yield f"{NAMES[algo]}, {name}", *cells


def working_day(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"
    if both := results.get("fine_tuning"):
        fresh, tuned = (median(run["steps"] for run in both[key]) for key in ("fresh", "tuned"))
        yield (
            "`fine_tuning`",
            "Steps to 200 with wind on, for seeds 0 to 2",
            f"{_each(both['tuned'], 'steps', ',')}. Afresh: {_each(both['fresh'], 'steps', ',')}",
            _verdict(3 * tuned <= fresh, "a third"),
        )
    if scores := results.get("cloning"):
        yield (
            "`cloning`",
            "A clone of 50 episodes, on 100 fresh ones",
            f"{scores['clone']:.0f}. Its teacher: {scores['teacher']:.0f}",
            _verdict(scores["clone"] >= 0.9 * scores["teacher"], "90%"),
        )
    if run := results.get("own_algorithm"):
        figure, met = f"{run['fresh']:.0f}", _verdict(run["fresh"] >= 300, "300")
        yield (
            "`own_algorithm`",
            "`examples/reinforce.py` after 150,000 steps of CartPole",
            figure,
            met,
        )
    if times := results.get("act_batch"):
        ratio, same = times["loop"] / times["batch"], "the same" if times["are_equal"] else "other"
        yield (
            "`act_batch`",
            "1,000 observations, against a loop over `act`",
            f"{ratio:.0f} times as fast, with {same} actions",
            _verdict(ratio >= 20 and times["are_equal"], "20 times"),
        )


def search(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"
    if ours := results.get("tune_lander"):
        scores = "; ".join(f"{score:.0f}" for score in ours["fresh"])
        met = _verdict(fmean(ours["fresh"]) >= 150, "a mean of 150")
        yield "`tune_lander`", "`best.toml` on 3 fresh seeds, 50 episodes each", scores, met
    if ours and (theirs := results.get("tune_sb3")):
        mine, peer = (sum(side["trials"].values()) for side in (ours, theirs))
        figure = f"{mine} against {peer}: **{mine / peer:.2g}** times"
        met = _verdict(mine >= 10 * peer, "10 times")
        yield "`tune_sb3`", f"Trials, beside Optuna with {_SB3}", figure, met
    if nodes := results.get("tune_nodes"):
        one, two, lost = (sum(nodes[key].values()) for key in ("one", "two", "lost"))
        figure = f"{two} against {one}: **{two / one:.3g}** times"
        met = _verdict(two >= 1.8 * one, "1.8 times")
        yield "`tune_nodes`", "Trials on two Ray nodes, against one", figure, met
        failed = nodes["lost"].get("failed", 0)
        met = _verdict(failed <= 1, "only its own")
        yield "`tune_nodes`", "Trials that fail when a node is killed", f"{failed} of {lost}", met


def release(results: Result) -> Rows:
    yield "Benchmark", "Job", "Speed, as a share", "Goal"
    for name, what in (("release", "against d9a49d8"), ("value_checks", "against no checks")):
        for job, share in results.get(name, {}).items():
            goal = 1 if job == "Start-up" else 0.97
            yield f"`{name}`", f"{job}, {what}", f"{share:.3f}", _verdict(share >= goal, str(goal))


def diagnoses(results: Result) -> Rows:
    yield "Cause", "Runs", "Right", "Found instead"
    by_cause = defaultdict(list)
    for run in results.get("diagnoses", {}).get("runs", ()):
        by_cause[run["cause"]].append(run)
    for cause, runs in by_cause.items():
        names = [f"{NAMES[run['algo']]} on {run['env'].partition('-')[0]}" for run in runs]
        wrong = [
            f"{name}: {run['found'][0] if run['found'] else 'nothing'}"
            for name, run in zip(names, runs, strict=True)
            if [*run["found"], ""][0] != cause
        ]
        kinds = (len({run[key] for run in runs}) for key in ("algo", "env"))
        listed = ", ".join(names) if cause else "{} algorithms, {} tasks".format(*kinds)
        right = f"{len(runs) - len(wrong)} of {len(runs)}"
        yield f"`{cause}`" if cause else "None: healthy", listed, right, "; ".join(wrong)


def costs(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"

    def row(name: str, what: str, figure: float, goal: float, unit: str) -> Sequence[object]:
        return (
            f"`{name}`",
            what,
            f"{figure:,.3g}{unit}",
            _verdict(figure <= goal, f"{goal:,g}{unit}"),
        )

    if runs := results.get("recording", {}).get("runs"):
        share, ms = (max(run[key] for run in runs) for key in ("share", "curve_ms"))
        yield row(
            "recording", "Recording for a diagnosis: the worst of 4 runs", 100 * share, 1, "%"
        )
        yield row("recording", "Drawing `curve.svg`: the same", ms, 50, " ms")
    if report := results.get("large_report"):
        yield row(
            "large_report", "A report on 10 runs of a million episodes", report["seconds"], 30, " s"
        )
        yield row("large_report", "Its peak memory", report["peak_mb"] / 1000, 2, " GB")
        yield row("large_report", "Its page", report["page_mb"], 10, " MB")
    for env, seconds in results.get("first_compilation", {}).items():
        yield row("first_compilation", f"Compiling kernels, once, for {env}", seconds, 30, " s")
    if replay := results.get("replay"):
        yield row(
            "replay", "An 84x84 step in a replay", replay["bytes_per_step"] / 1000, 7.5, " kB"
        )
        yield row(
            "replay",
            "A prioritised draw from a million steps, against 100,000",
            replay["ratio"],
            2,
            " times",
        )


def soak(results: Result) -> Rows:
    yield "Stop", "Times", "The slowest exit"
    for kind, each in results.get("soak", {}).items():
        yield kind, each["stops"], f"{each['longest']:.1f} s"


def memory(results: Result) -> Rows:
    yield "Run", "Stated", "Measured peak", "Error"
    for name, run in results.get("memory", {}).items():
        error = run["stated_mb"] / run["peak_mb"] - 1
        sizes = (f"{run[key]:,.0f} MB" for key in ("stated_mb", "peak_mb"))
        yield f"`{name}`", *sizes, f"{error:+.0%}{'' if abs(error) <= 0.3 else ': **missed**'}"


TABLES = {
    table.__name__: table
    for table in (
        *(hardware, pong, pong_time, games, race),
        *(throughput, equal_time, small_races, diagnoses, costs, soak, memory),
        *(locomotion, sac_small, pendulum_curves, suite_ppo, suite_dqn, working_day),
        *(search, release, batches, agents),
    )
}
