"""Environments that are not pure functions."""

import json
import random
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import briskrl
import killing
import simulators
from briskrl.run.plan.instances import try_instances
from briskrl.run.plan.prepare import evaluated_on
from briskrl.run.plan.specify import specify, survey
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import Request
from helpers import COMMAND, column, greedy_score, python, rows
from simulators import Gambler, Greedy, LateNomad, Licensed, Nomad, Parrot, Singleton
from tasks import Masked
from test_resume import go, latest

pytestmark = pytest.mark.slow

FILE = simulators.__file__


def test_each_instance_gets_its_arguments_untouched(train):
    options = {"lengths": [3]}
    runs = (
        train(Greedy, env_args={"options": options}, steps=300),
        train(partial(Greedy, options), steps=300),
    )
    for run in runs:
        assert set(column(run, "Episode Length")) == set(run.summary["best"]["lengths"]) == {3}
    saved = tomllib.loads((runs[0].path / "config.toml").read_text())
    assert saved["env_args"] == {"options": {"lengths": [3]}} and options == {"lengths": [3]}


def test_with_one_environment_evaluation_borrows_it_and_changes_nothing(tmp_path):
    job = {
        "env_args": {"folder": str(tmp_path)},
        "num_envs": 1,
        "rollout_length": 50,
        "steps": 1500,
    }
    on, off = go(Licensed, "on", eval_every=200, **job), go(Licensed, "off", eval_episodes=0, **job)
    go(Licensed, "broken", 5, eval_every=200, **job)
    assert rows(go(Licensed, "broken", eval_every=200, **job), timings=False) == rows(
        on, timings=False
    )
    np.testing.assert_equal(latest(on)["algorithm"], latest(off)["algorithm"])
    assert len(column(on, "Evaluation Reward")) >= 7 and on.summary["best"]["mean"] == 8
    assert set(column(on, "Episode Length")) == {8} and not list(tmp_path.glob("*.seat"))


@pytest.mark.parametrize(
    ("seats", "cause"), [(1, "a second instance failed"), (4, "environment 3")]
)
def test_too_few_seats_are_named_with_what_to_type(train, tmp_path, seats, cause):
    with pytest.raises(briskrl.InputError, match=f"{cause}.*--set num_envs=1") as refusal:
        train(Licensed, env_args={"folder": str(tmp_path), "seats": seats})
    assert "no licence is free" in str(refusal.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_seeded", [True, False])
def test_instances_that_disturb_each_other_are_found_before_training(train, cli, is_seeded):
    with pytest.raises(briskrl.InputError, match="disturb each other.*--set num_envs=1"):
        train(Singleton, env_args={"is_seeded": is_seeded})
    assert not list(Path().iterdir())
    status, said, _ = cli("check", f"{FILE}:Singleton", f"--env-arg=is_seeded={is_seeded}")
    assert status == 1 and "disturb each other" in said


def test_a_process_for_each_keeps_such_instances_apart(train):
    run = train(Singleton, num_envs=2, workers=1, steps=1500, eval_every=300)
    assert set(column(run, "Episode Length")) == set(run.summary["best"]["lengths"]) == {8}


@pytest.mark.parametrize("workers", [0, 1])
def test_each_instance_keeps_its_own_folder_and_ours_stays(tmp_path, workers):
    Path("home").mkdir()
    run = go(Nomad, "runs/w", env_args={"home": "home"}, steps=600, workers=workers, num_envs=4)
    assert Path.cwd() == tmp_path and run.path == Path("runs/w") and rows(run)


def test_paths_outlast_a_move_in_the_middle_of_training(tmp_path):
    run = go(LateNomad, "runs/w", steps=3000, num_envs=2, save_seconds=1e-3)
    assert Path.cwd() == tmp_path and len(rows(run)) == run.summary["episodes"] > 300


def test_a_file_that_moves_as_it_is_imported_finds_its_data(cli):
    Path("sim/data").mkdir(parents=True)
    Path("sim/data/length").write_text("5")
    Path("sim/mover.py").write_text(
        "import os\nfrom simulators import Parrot\nos.chdir('sim/data')\nclass Mover(Parrot):\n"
        "    def __init__(self): self.length = int(open('length').read())\n"
    )
    assert cli("train", "sim/mover.py:Mover", "--steps=200", "--out=r", "--set=workers=1")[0] == 0
    assert set(column("r", "Episode Length")) == {5}


@pytest.mark.parametrize(
    ("name", "method"), [("sim_a", "spawn"), ("queue", "spawn"), ("sim_b", "fork")]
)
def test_an_environment_may_start_processes(train, name, method):
    shutil.copy(FILE, f"{name}.py")
    workers = int(name == "queue")
    run = train(
        f"{name}.py:Parent",
        env_args={"method": method},
        num_envs=1 + workers,
        workers=workers,
        steps=100,
    )
    assert set(column(run, "Episode Length")) == {8}


def test_cyclic_garbage_is_collected_on_the_command_line():
    words = [*COMMAND, "train", f"{FILE}:Litterer", "--steps=9000", "--set=workers=0"]
    # A child of ours would inherit our own peak, so a small process starts it.
    code = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
    assert int(python(code, *words)) * 1024 < 700e6  # it drops 1.4 GB in all


def test_global_generators_repeat_on_any_layout_and_are_left_as_they_were(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py"])
    before, job = random.getstate(), {"steps": 900, "num_envs": 3}
    go(Gambler, "broken", 2, **job)
    runs = [go(Gambler, "broken", **job), go(Gambler, "spread", workers=1, **job)]
    assert rows(runs[0], timings=False) == rows(runs[1], timings=False)
    assert rows(go(Gambler, "other", seed=1, **job), timings=False) != rows(runs[0], timings=False)
    assert random.getstate() == before


def test_our_flags_do_not_reach_the_users_parser(cli, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["briskrl", "train", "--steps=100"])
    assert cli("train", f"{FILE}:Gambler", "--steps=100")[0] == 0
    assert cli("check", f"{FILE}:Gambler")[0] == 0


def test_workers_know_the_ids_that_the_script_registered(train, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Parrot-v0", Parrot, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    run = train(lambda: gymnasium.make("Parrot-v0"), workers=1, steps=200)
    assert set(column(run, "Episode Length")) == {5}


def test_wrappers_with_running_statistics_are_named(cli, caplog):
    assert cli("train", f"{FILE}:normalized", "--steps=200", "--out=r")[0] == 0
    assert "wrapped in NormalizeObservation." in caplog.text
    assert "not saved" in caplog.text and "normalize_observations=true" in caplog.text
    status, said, _ = cli("check", f"{FILE}:normalized")
    assert status == 0 and "NormalizeObservation" in said and "seed is ignored" not in said


def test_a_segfault_is_named_by_the_next_command_and_leaves_no_process(cli, caplog):
    words = ["train", f"{FILE}:Crasher", "--set=num_envs=1", "--set=save_seconds=0.01", "--out=r"]
    with subprocess.Popen([*COMMAND, *words, "--seconds=99"], stdout=subprocess.DEVNULL) as run:
        while not Path("r/checkpoints/.saved").exists():
            assert run.poll() is None
        child = psutil.Process(int(Path("child").read_text()))
        Path("crash").touch()
    assert run.returncode == -11 and not killing.survivors([child])
    Path("crash").unlink()
    (finding, *_) = json.loads(cli("diagnose", "r", "--json")[1])
    assert (
        "Segmentation fault" in finding["evidence"] and "step (simulators.py" in finding["evidence"]
    )
    assert cli(*words, "--steps=1")[0] == 0 and "Segmentation fault" in caplog.text


def test_a_policy_that_misses_its_mask_warns_once(cli, caplog):
    said = cli("train", "tasks:Masked", "--steps=1200", "--out=r")[1]
    assert said.count("mask of legal actions") == 1
    greedy_score("r", Masked(), episodes=1)
    assert not caplog.text
    policy = briskrl.load("r")
    policy.act(np.ones(6)), policy.act(np.ones(6))
    assert caplog.text.count("trained with a mask") == 1


def test_an_environment_that_uses_no_global_state_is_not_isolated():
    """Swapping the generators at each step would make it several times slower."""
    with ExitStack() as stack:
        found = survey(request := Request([Layer({"env": Parrot})]), stack)
        run_spec, probe = specify(request, None, found), found.probe
        env = evaluated_on(run_spec, probe)
        assert try_instances(run_spec, probe, env, True, stack)[0].task.process_parts == ()


class Latecomer(Gambler):
    """Turns to the global generators only after many steps."""

    length = 80

    def draw(self):
        return super().draw() if self.count > 70 else 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.cue), *rest


def test_a_baseline_plays_the_same_episodes_if_global_generators_are_first_used_late(
    train, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["script.py"])
    run, before = train(Gambler, steps=300), random.getstate()
    result = briskrl.evaluate(run, 20, env=Latecomer, baseline=lambda observation: 0)
    assert random.getstate() == before and len({*result.scores}) > 3
    assert result.details["baseline"]["difference"] == 0
