"""`--algo auto`: who races, who wins, and that a race is a run like any other."""

import shlex
import tomllib
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import briskrl
from briskrl.run.plan import layout
from briskrl.run.race.race import Race
from briskrl.run.race.standings import DEADLINE, HEATS, Standings, end_in_falls
from briskrl.storage import checkpoints
from briskrl.storage.folder import Entry, RunFolder
from helpers import column, field_for, greedy_score, rows
from traps import Aim

SIMULATOR = ["sac", "ppo", "sac-held", "sac-history", "ppo-history", "sac-far", "ppo-far"]


class Cue(gymnasium.Env):
    """It pays to repeat the cue of the step before, which one observation doesn't show."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = [0, *self.np_random.integers(2, size=21).tolist()]
        return np.float32(self.cues[1:2]), {}

    def step(self, action):
        reward = float(action == self.cues.pop(0))
        return np.float32(self.cues[1:2]), reward, False, len(self.cues) == 2, {}


def race(curves, reserves=(), random=0.0):
    """Each curve has a candidate's score in each heat. Returns who played, and who won."""
    entries = [Entry(n, {"algo": n.partition("-")[0]}, n in reserves) for n in curves]
    standings, playing, played = Standings(entries, [[] for _ in entries]), 0, []
    entries[0].status = "racing"
    while standings.is_open:
        entry = entries[playing]
        entry.share, score = standings.share_due(playing), curves[entry.name][len(entry.heats)]
        entry.heats.append((0, 0.0, np.mean(score)))
        entry.training.append(np.mean(score))
        standings.scores[playing] = np.atleast_1d(score).tolist()
        played.append(entry.name)
        gone = sum(each.share for each in entries)
        assert gone <= DEADLINE + 1e-9
        playing = standings.next(playing, gone, random)
    return played, entries[playing].name


def test_a_hopeless_candidate_is_out_after_two_heats():
    assert race({"a": [10, 50], "b": [1, 2]}) == (["a", "a", "b", "b"], "a")
    assert race({"a": [1, 2], "b": [10, 50]})[1] == "b"


def test_a_slow_starter_stays_in_while_it_is_rising():
    played, winner = race({"a": [50, 60, 61, 61], "b": [10, 40, 58, 80]})
    assert winner == "b" and played.count("b") == len(HEATS)


def test_luck_does_not_take_the_lead():
    noisy, steady = [0, 0, 33], [10, 10, 10]
    assert race({"a": [steady] * 4, "b": [noisy] * 4})[1] == "a"


def test_scores_are_paired_by_episode():
    weather = np.array([0.0, 1000, -500])
    assert race({"a": [weather] * 4, "b": [weather + 1] * 4})[1] == "b"


def test_a_reserve_waits_while_a_rival_is_rising():
    curves = {"a": [50, 51, 51, 51], "b": [10, 40, 60, 90], "a-far": [1, 1]}
    played, winner = race(curves, reserves=["a-far"])
    assert winner == "b" and "a-far" not in played
    played, winner = race(curves | {"b": [10, 40, 41]}, reserves=["a-far"])
    assert winner == "a" and played.index("a-far") == 6


def test_a_reserve_starts_only_if_its_algorithm_leads_and_has_levelled_off():
    others = {"b": [0, 0], "b-x": [99] * 4, "a-x": [20, 70, 90, 90]}
    assert race({"a": [10, 20, 40, 80]} | others, ("a-x", "b-x"))[1] == "a"
    played, winner = race({"a": [50, 51, 51, 51]} | others, ("a-x", "b-x"))
    assert winner == "a-x" and "b-x" not in played


@pytest.mark.parametrize(
    ("env", "given", "names"),
    [
        ("Pendulum-v1", {}, SIMULATOR),
        (Aim, {}, ["ppo-unscaled", *SIMULATOR]),
        (Aim, {"scale_actions": True}, SIMULATOR),
        ("Pendulum-v1", {"stack": 2, "gamma": 0.9}, ["sac", "ppo", "sac-held"]),
        ("Pendulum-v1", {"memory": "lstm"}, ["ppo", "ppo-history", "ppo-far"]),
        ("CartPole-v1", {"n_step": 1}, ["dqn", "dqn-history", "dqn-far"]),
    ],
)
def test_who_races(env, given, names):
    field = field_for(env, **given)
    assert [each.entry.name for each in field] == names
    for each in field:
        assert given.items() <= each.run_spec.settings.flat().items()
        assert each.run_spec.settings.limits == field[0].run_spec.settings.limits


@pytest.mark.parametrize(
    ("env", "given", "algo"),
    [
        ("Pendulum-v1", {"epochs": 2}, "ppo"),
        ("Pendulum-v1", {"preset": "fast"}, "ppo"),
        ("Pendulum-v1", {"temperature": 1}, "sac"),
        ("PongDeterministic-v4", {}, "ppo"),
    ],
)
def test_there_is_no_race_where_the_algorithm_is_settled(env, given, algo):
    assert [each.run_spec.settings.run.algo for each in field_for(env, **given)] == [algo]


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """The run, and what each callback was shown."""
    seen, out = [], tmp_path_factory.mktemp("race") / "run"
    return briskrl.train(Cue, steps=50_000, out=out, quiet=True, callback=seen.append), seen


@pytest.mark.slow
def test_the_candidate_that_sees_enough_wins(raced):
    run, _ = raced
    assert run.summary["race"]["winner"].endswith("-history") and greedy_score(run, Cue()) > 19
    config = tomllib.loads((run.path / "config.toml").read_text())
    assert (config["algo"], config["stack"]) == (run.summary["algo"], 4)
    assert run.summary["race"]["flags"] == f"--algo {config['algo']} --set stack=4"
    policy = briskrl.load(run)
    assert policy.probabilities([1]).sum() == pytest.approx(1) and policy.value([1]) > 0


@pytest.mark.slow
def test_a_race_is_one_run(raced):
    run, seen = raced
    candidates, steps = run.summary["race"]["candidates"], column(run, "Total steps")
    assert sum(each["steps"] for each in candidates) == run.steps == seen[-1].steps >= 50_000
    assert (np.diff(steps) > 0).all() and len(steps) == run.summary["episodes"]
    ran = [number for number, each in enumerate(candidates) if each["steps"]]
    assert sorted(set(column(run, "Info/Candidate"))) == ran and len(ran) > 2
    for row in rows(run):  # each logs only its own signals
        is_dqn = candidates[int(row["Info/Candidate"])]["values"]["algo"] == "dqn"
        assert not row["Entropy/Mean" if is_dqn else "Q/Mean"]
    assert "forgot" not in [finding.code for finding in briskrl.diagnose(run).findings]
    page = briskrl.report(run, "report.html").read_text()
    assert "The race" in page and run.summary["race"]["flags"] in page


@pytest.mark.slow
def test_a_race_that_is_stopped_again_and_again_repeats_the_unbroken_one(raced):
    whole, stops = raced[0], [2000, 7000, 12_000, 21_000, 35_000, np.inf]
    for stop in stops:
        run = briskrl.train(
            Cue, steps=50_000, out="run", quiet=True, callback=lambda p, n=stop: p.steps < n
        )
    assert len(run.summary["resumed_at"]) == len(stops) - 1
    unevaluated = {"Evaluation Reward": "", "Shaped Evaluation Reward": ""}  # each stop has one
    for ours, theirs in zip(rows(run, timings=False), rows(whole, timings=False), strict=True):
        assert ours | unevaluated == theirs | unevaluated
    assert [path.name for path in (run.path / "checkpoints/replay").glob("*")] == [
        path.name for path in (whole.path / "checkpoints/replay").glob("*")
    ]


@pytest.mark.slow
def test_workers_change_nothing_in_a_race_and_calls_reach_every_environment(train, monkeypatch):
    counts, usual = set(), layout.plan

    def plan(settings, *facts):
        """Only the first candidate plays inline."""
        return replace(usual(settings, *facts), workers=int(settings.env.scale_actions))

    def call(progress):
        counts.add(len(progress.call("observation_space")))

    inline = train(Aim, algo="auto", steps=20_000)
    monkeypatch.setattr(layout, "plan", plan)
    spread = train(Aim, algo="auto", steps=20_000, callback=call)
    assert rows(spread, timings=False) == rows(inline, timings=False) and min(counts) >= 16
    assert inline.summary["race"]["winner"] == "ppo-unscaled"
    assert greedy_score(inline, Aim()) > -0.03  # doing nothing scores -0.67


class Recorded(Aim):
    def step(self, action):
        self.latest = np.abs(action).max()
        return super().step(action)


def test_each_shared_instance_takes_unscaled_actions_as_they_are(train):
    seen = []
    train(Recorded, algo="auto", steps=1, callback=lambda p: seen.extend(p.call("latest")))
    assert len(seen) == 16 and 0.5 < max(seen) < 5


@pytest.mark.parametrize("key", ["algo", "env_list", "Wrappers"])
def test_a_races_record_makes_no_code_run(cli, key):
    assert cli("train", "CartPole-v1", "--steps=100", "--out=run")[0] == 0
    Path("trap.py").write_text("open('marker', 'w')")
    state = checkpoints.read(latest := RunFolder("run").latest)
    first, second, *_ = state["session"]["race"]
    first["entry"]["values"][key] = "trap.py:Name"
    second["settings"] = second["settings"].replace('env_list = "none"', 'env_list = ["trap:Env"]')
    checkpoints.write(latest, state)
    assert cli("train", "CartPole-v1", "--steps=2000", "--out=run")[0] == 2
    first["entry"]["values"] = {"algo": "ppo"}
    checkpoints.write(latest, state)
    assert cli("train", "CartPole-v1", "--steps=2000", "--out=run")[0] == 0
    assert not Path("marker").exists()


@pytest.mark.slow
def test_it_prints_who_ran_and_a_folder_keeps_its_algorithm(cli):
    status, said, _ = cli("train", "CartPole-v1", "--steps", 24_000)
    assert status == 0 and "  dqn: " in said and "To train it alone: --algo " in said
    assert cli("train", "CartPole-v1", "--steps", 25_000)[0] == 0
    status, _, error = cli("train", "CartPole-v1", "--steps", 26_000, "--set", "gamma=0.5")
    assert status == 2 and "runs/CartPole-v1-auto-0" in error.replace("\\", "/")
    assert cli("train", "CartPole-v1", "--algo", "a2c", "--steps", 500, "--out", "own")[0] == 0
    assert cli("train", "CartPole-v1", "--steps", 1000, "--out", "own")[0] == 0
    assert RunFolder("own").read_summary()["algo"] == "a2c"


@pytest.mark.slow
def test_the_race_goes_on_without_a_candidate_that_diverges(train, monkeypatch):
    from briskrl.algorithms.q_learning.learner import QLearner

    monkeypatch.setattr(QLearner, "learn", lambda s, *_: np.full((1, len(s.signals)), np.nan))
    summary = train("CartPole-v1", algo="auto", steps=25_000).summary
    assert summary["algo"] == "ppo" and summary["race"]["candidates"][1]["status"] == "diverged"


@pytest.mark.slow
def test_a_heats_policy_is_kept_if_no_later_one_does_as_well(train, monkeypatch):
    from briskrl.run.evaluate.scheduler import EvalScheduler

    def advance(self, *arguments, real=Race.advance, **named):
        real(self, *arguments, **named)
        if not self.is_open:
            over.append(vars(self.leader).pop("team"))  # so it is made again, untrained

    over = []
    monkeypatch.setattr(EvalScheduler, "is_due", lambda *_: False)
    monkeypatch.setattr(Race, "advance", advance)
    run = train("CartPole-v1", algo="auto", steps=60_000, callback=lambda _: not over)
    heats = [heat[2] for each in run.summary["race"]["candidates"] for heat in each["heats"]]
    assert greedy_score(run, gymnasium.make("CartPole-v1")) > 0.6 * max(heats) > 60


@pytest.mark.slow
def test_a_race_on_a_batch_or_on_one_shared_instance(train):
    batch = train(lambda: gymnasium.make_vec("CartPole-v1", 8), algo="auto", steps=25_000)
    alone = train(Cue, algo="auto", steps=25_000, num_envs=1)
    for run in (batch, alone):
        assert all(each["heats"] for each in run.summary["race"]["candidates"][:2])
    assert set(column(alone, "Episode Length")) == {20}


@pytest.mark.slow
def test_a_search_varies_the_settings_of_the_races_winner(monkeypatch):
    monkeypatch.setattr("briskrl.commands.tune.search.MOST_TRIALS", 2)  # the work ends it
    monkeypatch.setattr("briskrl.commands.tune.search._MOST_SEEDS", 1)
    search = briskrl.tune(Aim, seconds=3000, steps=6000, out="search")
    config = tomllib.loads(search.config.read_text())
    assert (config["algo"], config["scale_actions"]) == ("ppo", False)
    assert any("epochs" in trial["values"] for trial in search.trials)


def test_a_winners_flags_quote_the_users_keys():
    entry = Entry("ppo-pointer", {"algo": "ppo", "pointer": True, "entities": "My jobs; ls"})
    words = ["--algo", "ppo", "--set", "pointer=true", "--set", "entities=My jobs; ls"]
    assert shlex.split(entry.flags) == words


def test_falls_are_told_from_other_endings():
    lengths = np.array([80, 95, 130, 170, 110])
    scores = lengths * np.array([2.0, 2.2, 2.1, 2.4, 1.9])
    assert end_in_falls(scores, lengths)
    assert not end_in_falls(lengths, lengths)  # paid only for lasting
    assert not end_in_falls(-scores, lengths)  # hurrying to a goal
    assert not end_in_falls(scores, [80, 95, 170, 170, 170])  # mostly to the time limit


def test_a_starter_that_plays_on_wins_after_its_heats():
    entries = [Entry("a", status="racing"), Entry("b")]
    standings = Standings(entries, [[1.0], []])
    for share in HEATS:
        assert standings.is_open
        entries[0].heats.append((0, 0.0, 1.0))
        assert standings.play_on(share) == 0
    assert [entry.status for entry in entries] == ["won", "waiting"]
