"""Scores on tasks other than Atari."""

from benchmarks.harness import Result
from benchmarks.problems import PROBLEMS
from benchmarks.suite_tasks import TASKS
from benchmarks.tables.cells import SB3, Rows, score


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


def suite(results: Result) -> Rows:
    yield "Task", "Seconds", "briskrl, for each seed", f"{SB3}'s PPO"
    sides = [results.get(name, {}).get("runs", {}) for name in ("suite_auto", "suite_sb3_ppo")]
    for name, task in TASKS.items():
        scores = ("; ".join(score(run["score"]) for run in side.get(name, ())) for side in sides)
        yield name + " †" * task.is_held_out, task.seconds, *scores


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
    yield "Minutes", "Steps", "Frags in an episode", "Steps a second", "Of the bare engine's"
    if run := results.get("doom_battle"):
        frags = f"{run['final']['frags']:.1f}"
        rates = (f"{run['rate']:,.0f}", f"{run['share_of_bare']:.0%}")
        yield f"{run['seconds'] / 60:.0f}", f"{run['steps']:,}", frags, *rates


def doom_goals(results: Result) -> Rows:
    yield "Goal", "Bullets left, of 26", "Frags"
    for goal in ("frags", "ammo"):
        if final := results.get("doom_goals", {}).get(goal):
            yield f"`{goal}=1`", f"{final['ammo']:.1f}", f"{final['frags']:.1f}"


TABLES = (owners_problems, simulators, suite, agents, search, doom, doom_goals)
