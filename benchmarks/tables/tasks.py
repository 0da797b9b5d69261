"""Scores on tasks other than Atari."""

from statistics import fmean, median, stdev

from benchmarks.harness import Result
from benchmarks.problems import PROBLEMS
from benchmarks.suite_tasks import TASKS
from benchmarks.tables.cells import NAMES, SB3, Rows, each_of, verdict


def _suite(results: Result, ours: tuple[str, ...], theirs: str, names: list[str]) -> Rows:
    yield "Task", "Seconds", "Mark", "briskrl, seeds 0 to 2", "Its steps (median)", SB3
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


def first_run(results: Result) -> Rows:
    yield "Task", "Seconds", "Its owner's rule", "Mark", "briskrl, for each seed", "Winners"
    for name, own in results.get("first_run", {}).get("tasks", {}).items():
        problem, rule, runs = PROBLEMS[name], own["rule"], own["runs"]
        mark = problem.mark or rule
        form = ",.0f" if abs(mark) >= 200 else ".1f"
        scores = []
        for run in runs:
            text = format(run["score"], form)
            text += f" ({run['terminated']:.1%} crash)" * (problem.most_terminated < 1)
            passes = run["score"] >= mark and run["terminated"] <= problem.most_terminated + 1e-9
            scores.append(text if passes else f"**{text}**")
        marks = ("" if each is None else format(each, form) for each in (rule, problem.mark))
        winners = ", ".join(f"`{run['winner']}`" for run in runs)
        label = name + " (held out)" * problem.is_held_out
        yield label, problem.seconds, *marks, "; ".join(scores), winners


def suite_auto(results: Result) -> Rows:
    yield "Task", "Seconds", "Mark", "`auto`", "Winner"
    for name, runs in results.get("suite_auto", {}).get("runs", {}).items():
        task, winners = TASKS[name], ", ".join(f"`{run['winner']}`" for run in runs)
        label = name + " (held out)" * task.is_held_out
        yield label, task.seconds, f"{task.mark:,}", _marked(runs, task.mark), winners


def suite_ppo(results: Result) -> Rows:
    return _suite(results, ("suite_ppo", "suite_ppo_long"), "suite_sb3_ppo", list(TASKS))


def suite_dqn(results: Result) -> Rows:
    names = [name for name, task in TASKS.items() if task.has_dqn]
    return _suite(results, ("suite_dqn",), "suite_sb3_dqn", names)


def suite_actor_learners(results: Result) -> Rows:
    runs = {algo: each["runs"] for algo, each in results.get("suite_actor_learners", {}).items()}
    yield "Task", "Mark", *(NAMES[algo] for algo in runs)
    for name, task in TASKS.items():
        if any(name in own for own in runs.values()):
            scores = (_marked(own[name], task.mark) if name in own else "" for own in runs.values())
            yield name + " (held out)" * task.is_held_out, f"{task.mark:,}", *scores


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
            columns = (each_of(runs, key, ",.0f") for key in ("fresh", "seconds", "steps"))
            met = verdict(score >= mark and seconds <= s / 20, f"{mark:,} in S/20")
            yield f"`{name}`", result["env"], *columns, f"{s:,.0f}", f"**S/{s / seconds:.0f}**", met


def sac_small(results: Result) -> Rows:
    yield "Benchmark", "Task", "Seconds", "Saved policy, on 100 fresh episodes", "Goal"
    if runs := results.get("sac_pendulum", {}).get("runs"):
        met = verdict(median(run["seconds"] for run in runs) <= 5, "-200 in 5 s")
        columns = each_of(runs, "seconds", ".1f"), each_of(runs, "fresh", ".0f")
        yield "`sac_pendulum`", "Pendulum-v1, seeds 0 to 4", *columns, met
    for run in results.get("hindsight", {}).get("runs", ()):
        goal = "95% in 120 s" if run["is_on"] else "under 95%"
        met = verdict((run["success"] >= 0.95) == run["is_on"], goal)
        task = f"{run['env'].partition(':')[2]}, hindsight {'on' if run['is_on'] else 'off'}"
        yield "`hindsight`", task, f"{run['seconds']:.0f}", f"{run['success']:.0%} succeed", met


def pendulum_curves(results: Result) -> Rows:
    yield "Steps", *(f"to {n},000" for n in range(1, 6))
    for algo, both in results.get("pendulum_curves", {}).items():
        for name, side in (("briskrl", "ours"), (SB3, "peer")):
            spans = zip(*both[side], strict=True)
            cells = (f"{fmean(span):,.0f} ± {stdev(span) / len(span) ** 0.5:.0f}" for span in spans)
            yield f"{NAMES[algo]}, {name}", *cells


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
                verdict(is_met, f"{'under ' * (key == 'lost')}{goal:.0%}"),
            )
    if run := results.get("simple_spread"):
        yield (
            *("`simple_spread`", f"{run['seconds']:.0f}", f"{run['steps']:,}"),
            *(
                "Mean return of an agent",
                f"{run['score']:.1f}",
                verdict(run["score"] >= -16, "-16"),
            ),
        )


def working_day(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"
    if both := results.get("fine_tuning"):
        fresh, tuned = (median(run["steps"] for run in both[key]) for key in ("fresh", "tuned"))
        yield (
            "`fine_tuning`",
            "Steps to 200 with wind on, for seeds 0 to 2",
            ". Afresh: ".join(each_of(both[side], "steps", ",") for side in ("tuned", "fresh")),
            verdict(3 * tuned <= fresh, "a third"),
        )
    if scores := results.get("cloning"):
        yield (
            "`cloning`",
            "A clone of 50 episodes, on 100 fresh ones",
            f"{scores['clone']:.0f}. Its teacher: {scores['teacher']:.0f}",
            verdict(scores["clone"] >= 0.9 * scores["teacher"], "90%"),
        )
    if run := results.get("own_algorithm"):
        figure, met = f"{run['fresh']:.0f}", verdict(run["fresh"] >= 300, "300")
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
            verdict(ratio >= 20 and times["are_equal"], "20 times"),
        )


def search(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"
    if ours := results.get("tune_lander"):
        scores = "; ".join(f"{score:.0f}" for score in ours["fresh"])
        met = verdict(fmean(ours["fresh"]) >= 150, "a mean of 150")
        yield "`tune_lander`", "`best.toml` on 3 fresh seeds, 50 episodes each", scores, met
    if ours and (theirs := results.get("tune_sb3")):
        mine, peer = (sum(side["trials"].values()) for side in (ours, theirs))
        figure = f"{mine} against {peer}: **{mine / peer:.2g}** times"
        met = verdict(mine >= 10 * peer, "10 times")
        yield "`tune_sb3`", f"Trials, beside Optuna with {SB3}", figure, met
    if nodes := results.get("tune_nodes"):
        one, two, lost = (sum(nodes[key].values()) for key in ("one", "two", "lost"))
        figure = f"{two} against {one}: **{two / one:.3g}** times"
        met = verdict(two >= 1.8 * one, "1.8 times")
        yield "`tune_nodes`", "Trials on two Ray nodes, against one", figure, met
        failed = nodes["lost"].get("failed", 0)
        met = verdict(failed <= 1, "only its own")
        yield "`tune_nodes`", "Trials that fail when a node is killed", f"{failed} of {lost}", met


def doom(results: Result) -> Rows:
    yield "Benchmark", "Minutes", "Result", "Goal", "Steps a second", "Of the bare engine's"
    for name, least in (("doom_health", 0.8), ("doom_health_supreme", None), ("doom_battle", 4)):
        if run := results.get(name):
            if name == "doom_battle":
                frags = run["final"]["frags"]
                figure, goal = (
                    f"**{frags:.1f} frags** an episode",
                    verdict(frags >= least, str(least)),
                )
            else:
                figure = f"survives **{run['survived']:.0%}** of episodes"
                goal = verdict(run["survived"] >= least, f"{least:.0%}") if least else "none"
            rates = (f"{run['rate']:,.0f}", f"{run['share_of_bare']:.0%}")
            yield f"`{name}`", f"{run['seconds'] / 60:.0f}", figure, goal, *rates


def doom_goals(results: Result) -> Rows:
    yield "Goal", "Bullets left, of 26", "Frags"
    for goal in ("frags", "ammo"):
        if final := results.get("doom_goals", {}).get(goal):
            yield f"`{goal}=1`", f"{final['ammo']:.1f}", f"{final['frags']:.1f}"


TABLES = (
    first_run,
    *(
        suite_auto,
        suite_ppo,
        suite_dqn,
        suite_actor_learners,
        locomotion,
        sac_small,
        pendulum_curves,
    ),
    *(agents, working_day, search, doom, doom_goals),
)
