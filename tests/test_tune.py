"""`briskrl tune`."""

import json
import signal
import subprocess
import time
import tomllib
from pathlib import Path

import pytest

import briskrl
from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.definition import built_in
from briskrl.commands.tune import search
from briskrl.commands.tune.study import Study
from briskrl.insight.verdict import judge
from briskrl.settings import space
from briskrl.storage.search import Ledger, Rerun, Trial
from helpers import COMMAND, TASKS, greedy_score
from tasks import Counter, Quiz

FIXED = {"num_envs": 4, "rollout_length": 32, "minibatch_size": 64}


@pytest.mark.slow
@pytest.mark.dependencies
def test_a_bad_start_is_beaten_and_its_config_trains(cli, monkeypatch, capsys):
    monkeypatch.setattr(search, "MOST_TRIALS", 20)  # so that the work ends it, and not the clock
    Path("start.toml").write_text("learning_rate = 1e-9\nhidden = [16]")
    ranges = {"Learning-Rate": {"low": 1e-9, "high": 1e14, "log": True}, "num_envs": [1, 2]}
    ranges["epochs"] = [2, 3]
    job = {"config": "start.toml", "settings": FIXED, "steps": 1000, "out": "s", "space": ranges}
    found = briskrl.tune(f"{TASKS}:Quiz", seconds=3000, **job)
    assert capsys.readouterr() == ("", "")
    assert {trial["status"] for trial in found.trials} == {"complete", "pruned", "diverged"}
    assert len(found.trials) == 20 and found.winner and found.interval[0] > 0.4
    assert found.importances.keys() == {"learning_rate", "epochs"}  # num_envs is held fixed
    assert "learning_rate" in Path("s/report.html").read_text("utf-8")

    best = tomllib.loads(found.config.read_text())
    assert best.items() >= (found.settings | FIXED | {"hidden": [16]}).items()
    assert cli("train", "--config", found.config, "--out=best")[0] == 0
    assert greedy_score("best", Quiz()) > 0.6
    assert cli("report", "s", "--out=reruns.html")[0] == 0

    assert briskrl.tune(f"{TASKS}:Quiz", seconds=3000, **job) == found
    with pytest.raises(briskrl.InputError, match="steps: was 1000, now 5"):
        briskrl.tune(f"{TASKS}:Quiz", seconds=3000, **job | {"steps": 5})


@pytest.mark.slow
def test_where_no_setting_matters_nothing_wins(monkeypatch):
    monkeypatch.setattr(search, "MOST_TRIALS", 2)
    monkeypatch.setattr(search, "_MOST_SEEDS", 3)
    found = briskrl.tune(lambda: Counter(), seconds=3000, steps=100, settings=FIXED, out="s")
    assert found.winner is None and "Nothing beat the start by more" in found.verdict
    assert "learning_rate" not in found.config.read_text()


@pytest.mark.slow
def test_an_interrupted_search_resumes(cli):
    words = ["tune", "CartPole-v1", "--steps=2000", "--out=s"]

    def ledger():
        return json.loads(Path("s/search.json").read_text())

    with subprocess.Popen([*COMMAND, *words, "--seconds=3000"], stdout=subprocess.DEVNULL) as run:
        while not (Path("s/search.json").exists() and ledger()["trials"]):
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    before = ledger()
    status, said, _ = cli(*words, f"--seconds={before['seconds'] + 2}")
    assert status == 0 and f"Resuming after {len(before['trials'])} trials" in said
    assert ledger()["trials"][: len(before["trials"])] == before["trials"]
    assert len(list(Path("s/trials").iterdir())) == len(ledger()["trials"])


def ledger_of(*groups):
    reruns = [Rerun(n, k, s) for n, scores in enumerate(groups) for k, s in enumerate(scores)]
    return Ledger({}, reruns=reruns)


def test_the_verdict_by_hand():
    # The gap is 10 and its error sqrt(2 / 3). Student's 95% with 4 degrees of freedom is 2.132.
    assert "at least 8.26," in judge(ledger_of([0, 1, 2], [10, 11, 12])).text
    assert judge(ledger_of([0, 1, 2], [1, 2, 3])).winner is None
    assert judge(ledger_of([0, 1, 2], [10, None, 12])).winner is None
    assert judge(ledger_of([1] * 3, [2] * 3, [3] * 3)).winner.trial == 2
    # The first has the higher mean, by 1, and the standard errors are 49 and 3.
    assert judge(ledger_of([-900, -901, -902], [230, 84, 232], [176, 181, 186])).winner.trial == 2
    assert "too few" in judge(ledger_of([0, 1], [9])).text


@pytest.mark.parametrize("algo", BUILT_IN)
def test_each_algorithm_has_a_space(algo):
    usual = space.read(None, built_in(algo))
    study = Study(usual, seed=0)
    trials = [Trial(n, study.propose([], n), "complete", score=n) for n in range(9)]
    assert len(usual) >= 4 and study.propose(trials, 9).keys() == usual.keys()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learning_rat = [1]", "Did you mean 'learning_rate'"),
        ("gamma = [0.5, 2]", "gamma must be"),
        ("gamma = 0.5", "a list of choices, or a range"),
        ("gamma = { low = 0.9, high = 0.5 }", "must rise"),
        ("gamma = { low = 0, high = 0.5, log = true }", "above 0"),
        ("seed = [1, 2]", "can't be searched"),
        ("epochs = [1, 2]", "nothing to search"),
        ("gamma = [", "not valid TOML"),
    ],
)
def test_a_bad_space_is_refused(cli, text, cause):
    Path("space.toml").write_text(text)
    words = ["CartPole-v1", "--space=space.toml", "--set=epochs=3", "--seconds=9"]
    status, _, errors = cli("tune", *words)
    assert status == 2 and cause in errors and not Path("runs").exists()
