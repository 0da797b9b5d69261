"""Scores on tasks other than Atari."""

from benchmarks.harness import Result
from benchmarks.problems import NEAR, PROBLEMS
from benchmarks.suite_tasks import TASKS
from benchmarks.tables.cells import NAMES, SB3, Rows, score

_ZOO_SAC = {"Ant-v5": 4616}  # after a million steps


def _against(runs: list[Result], other: float) -> str:
    """Scores below the other are bold."""
    each = ((score(run["score"]), run["score"] < other) for run in runs)
    return "; ".join(f"**{text}**" if is_below else text for text, is_below in each)


def owners_problems(results: Result) -> Rows:
    yield "Problem", "Its owner's rule", "briskrl, for each seed"
    for name, own in results.get("first_run", {}).get("tasks", {}).items():
        if (rule := own["rule"]) is not None:
            yield name + " †" * PROBLEMS[name].is_held_out, score(rule), _against(own["runs"], rule)


def simulators(results: Result) -> Rows:
    yield "Task", "Seconds", "Published", "briskrl, for each seed"
    for name, own in results.get("first_run", {}).get("tasks", {}).items():
        if published := (problem := PROBLEMS[name]).published:
            label = name + " †" * problem.is_held_out
            yield label, problem.seconds, score(published), _against(own["runs"], published)
    for name, run in results.get("long_first_run", {}).items():
        theirs = score(_ZOO_SAC[name]) if name in _ZOO_SAC else ""
        yield name, f"{run['seconds']:,.0f}", theirs, _against([run], _ZOO_SAC.get(name, 0))


def suite(results: Result) -> Rows:
    yield "Task", "Seconds", "briskrl, for each seed", f"{SB3}'s PPO"
    sides = [results.get(name, {}).get("runs", {}) for name in ("suite_auto", "suite_sb3_ppo")]
    for name, task in TASKS.items():
        scores = ("; ".join(score(run["score"]) for run in side.get(name, ())) for side in sides)
        yield name + " †" * task.is_held_out, task.seconds, *scores


def race_cost(results: Result) -> Rows:
    yield "Task", "The race", "The best named algorithm", "Share of its gain"
    tasks = results.get("named_first_run", {}) | results.get("named_suite", {})
    behind = []
    for name, own in tasks.items():
        if own["named"]:
            algo, best = max(own["named"].items(), key=lambda each: each[1])
            share = (own["auto"] - own["random"]) / (best - own["random"])
            row = name, score(own["auto"]), f"{score(best)} ({NAMES[algo]})", f"{share:.0%}"
            behind += [row] * (share < NEAR)
    yield from behind
    if tasks:
        yield f"The other {len(tasks) - len(behind)}", "", "", f"{NEAR:.0%} or more"


def agents(results: Result) -> Rows:
    yield "Benchmark", "Seconds", "Measure", "Figure"
    if run := results.get("connect_four"):
        for key, who in (("random", "plays at random"), ("wins_or_blocks", "wins or blocks")):
            shares = "; ".join(f"{seat['won']:.1%}" for seat in run[key].values())
            measure = f"Games won, going first and second, against one who {who}"
            yield "`connect_four`", f"{run['seconds']:.0f}", measure, shares
    if run := results.get("simple_spread"):
        measure = "An agent's mean return; random play has -27"
        yield "`simple_spread`", f"{run['seconds']:.0f}", measure, f"{run['score']:.1f}"


def search(results: Result) -> Rows:
    yield "What", "Figure"
    if ours := results.get("tune_lander"):
        yield "`best.toml` on 3 fresh seeds, 50 episodes each", "; ".join(map(score, ours["fresh"]))
        if theirs := results.get("tune_sb3"):
            mine, peer = (sum(side["trials"].values()) for side in (ours, theirs))
            yield f"Trials, against Optuna with {SB3}", f"{mine} against {peer}"


def doom(results: Result) -> Rows:
    yield "Benchmark", "Minutes", "Result", "Steps a second", "Of the bare engine's"
    for name in ("doom_health", "doom_battle"):
        if run := results.get(name):
            figure = f"survives {run['survived']:.0%} of episodes"
            if name == "doom_battle":
                figure = f"{run['final']['frags']:.1f} frags an episode"
            rates = (f"{run['rate']:,.0f}", f"{run['share_of_bare']:.0%}")
            yield f"`{name}`", f"{run['seconds'] / 60:.0f}", figure, *rates


def doom_goals(results: Result) -> Rows:
    yield "Goal", "Bullets left, of 26", "Frags"
    for goal in ("frags", "ammo"):
        if final := results.get("doom_goals", {}).get(goal):
            yield f"`{goal}=1`", f"{final['ammo']:.1f}", f"{final['frags']:.1f}"


TABLES = (owners_problems, simulators, suite, race_cost, agents, search, doom, doom_goals)
