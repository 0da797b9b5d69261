"""A user's own algorithm, and a changed loss."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import briskrl
from briskrl.extend import PPO, PPOObjective, PPOSettings
from helpers import TASKS, column, greedy_score, python, rows
from tasks import Quiz, Recall

EXAMPLE = Path(__file__).parent.parent / "examples" / "reinforce.py"


def test_the_example_is_short_and_uses_public_names_only():
    lines = EXAMPLE.read_text().splitlines()
    assert len(lines) <= 100
    assert {line.split()[1] for line in lines if "import" in line and "briskrl" in line} == {
        "briskrl.extend"
    }


@pytest.mark.slow
def test_the_example_learns_and_its_run_needs_no_file(cli):
    shutil.copy(EXAMPLE, "own_reinforce.py")
    words = ["train", "CartPole-v1", "--algo=own_reinforce.py:Reinforce", "--set=gamma=0.98"]
    status, said, _ = cli(*words, "--steps=60000", "--set=workers=1")
    assert status == 0 and "Objective has no gradient kernel" in said
    Path("own_reinforce.py").unlink()
    code = """
from briskrl.cli.main import run
for words in ("eval R --json", "export R --out=p.onnx", "report R --out=r.html", "diagnose R"):
    assert run(words.replace("R", "runs/CartPole-v1-reinforce-0").split()) == 0
"""
    assert json.loads(python(code).splitlines()[0])["mean"] > 300
    assert greedy_score("runs/CartPole-v1-reinforce-0", gymnasium.make("CartPole-v1"), 3) > 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "settings"), [("Pendulum-v1", {"workers": 1}), (Recall, {"memory": "lstm"})]
)
def test_the_example_resumes_exactly(env, settings):
    shutil.copy(EXAMPLE, "random.py")  # a name that no worker could import it by
    settings |= {"rollout_length": 110, "horizon": 2000, "eval_episodes": 0}
    for out, steps in (("whole", 2000), ("broken", 900), ("broken", 2000)):
        briskrl.train(env, algo="random.py:Reinforce", steps=steps, settings=settings, out=out)
    assert rows("whole") and rows("whole", timings=False) == rows("broken", timings=False)


def test_a_folder_never_imports_its_algorithm(train, cli):
    config = train("CartPole-v1", steps=100).path / "config.toml"
    Path("trap.py").write_text("open('marker', 'w')")
    config.write_text(config.read_text().replace('"ppo"', '"trap.py:Trap"'))
    assert cli("eval", config.parent, "--episodes=1")[0] == 0
    status, _, error = cli("train", "CartPole-v1", "--out", config.parent)
    assert status == 2 and "algo: was trap.py:Trap, now ppo" in error
    assert not Path("marker").exists()


@pytest.mark.slow
def test_a_subclass_that_changes_the_loss_runs_it(capsys):
    class Contrary(PPOObjective):
        def surrogate(self, ratio, advantage):
            return -super().surrogate(ratio, advantage)

    class Settings(PPOSettings):
        kl_target = 0.5

    contrary = replace(PPO, name="contrary", objectives=(Contrary,), settings=Settings)
    run = briskrl.train(Quiz, algo=contrary, steps=3000, settings={"workers": 1})
    assert "the loss of Contrary is not the one that its kernel" in capsys.readouterr().out
    assert run.summary["engine"] == "torch" and run.path.name == "Quiz-contrary-0"
    assert "kl_target = 0.5" in (run.path / "config.toml").read_text()
    assert greedy_score(run, Quiz(), checkpoint="latest") == 0
    with pytest.raises(briskrl.InputError, match="engine=compiled can't train contrary"):
        briskrl.train(Quiz, algo=contrary, settings={"engine": "compiled"}, out="other")


def test_a_subclass_that_keeps_the_loss_keeps_the_kernel(train):
    same = replace(PPO, name="same", objectives=(type("Same", (PPOObjective,), {}),))
    assert train(Quiz, algo=same, steps=600).summary["engine"] == "compiled"


@pytest.mark.slow
def test_an_edit_to_a_built_in_loss_takes_effect(train, monkeypatch):
    monkeypatch.setattr(
        PPOObjective, "advantages", lambda self, batch: 0 * batch.take(self.advantage)
    )
    run = train(Quiz, steps=1500)
    assert run.summary["engine"] == "torch" and not np.any(column(run, "Policy Loss/Max"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    learner=Learner,\n", "", "missing 1 required keyword-only argument: 'learner'"),
        ("def learn(", "def lern(", "Learner has no method `learn"),
        ("def loss(", "def cost(", "Objective has no `loss`"),
        ("    signals = (*", "    names = (*", "its learner has no `signals`"),
        ("    def learn(", "    state = dict\n    def learn(", "has `state`, but no `restore`"),
        ("(Objective,)", "Objective", "must be a tuple of classes"),
        ("Settings(LearnerSettings)", "Settings", "must be a subclass of LearnerSettings"),
        ("gamma: float = 0.99", "gamma: float", "its setting gamma has no default"),
        ("gamma: float = 0.99", "hidden: int = 9", "defines hidden, which every run has"),
        ('"num_envs"', '"num_env"', "defaults of reinforce: unknown setting 'num_env'"),
        ("Reinforce =", "Reinforced =", "Did you mean 'Reinforced'"),
        ("Reinforce =", "Reinforce = Learner\n_ =", "is a type, and not an algorithm's definition"),
    ],
)
def test_a_broken_definition_gets_one_message(cli, old, new, cause):
    Path("broken.py").write_text(EXAMPLE.read_text().replace(old, new))
    status, _, error = cli("train", f"{TASKS}:Quiz", "--algo=broken.py:Reinforce")
    assert status == 2 and cause in error and error.count("\n") == 1
    assert not Path("runs").exists()


def test_a_state_that_cannot_be_saved_is_refused_before_training():
    class Hoarder(PPO.learner):
        def state(self):
            return {"seen": [{1, 2}]}

    with pytest.raises(briskrl.InputError, match=r"\['seen'\]\[0\] is of type set"):
        briskrl.train(Quiz, algo=replace(PPO, learner=Hoarder), out="run")
    assert not Path("run").exists()


def test_defaults_for_an_unknown_trait_are_refused():
    with pytest.raises(briskrl.InputError, match="unknown trait 'one_game_target'"):
        briskrl.train(Quiz, algo=replace(PPO, defaults={"one_game_target": {"epochs": 2}}))
