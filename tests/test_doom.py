"""ViZDoom."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import vizdoom

import briskrl
from briskrl.envs.adapters.doom import scenarios as doom_scenarios
from briskrl.envs.adapters.doom.scenarios import button_combinations
from briskrl.envs.probe import EnvProbe
from helpers import COMMAND, collect, column, spec_for

pytestmark = pytest.mark.slow

BUNDLED = Path(vizdoom.scenarios_path)
BRIEF = {"num_envs": 2, "eval_episodes": 1, "eval_max_steps": 20}


def own_scenario(extra=""):
    for suffix in ("cfg", "wad"):
        shutil.copy(BUNDLED / f"basic.{suffix}", f"basic.{suffix}")
    Path("basic.cfg").write_text(Path("basic.cfg").read_text() + f"\n{extra}\n")
    return Path("basic.cfg").rename("mine.cfg")


def test_buttons_combine_but_never_oppose():
    moves = ["MOVE_FORWARD", "MOVE_BACKWARD", "MOVE_RIGHT", "MOVE_LEFT", "TURN_LEFT", "TURN_RIGHT"]
    presses = np.array(button_combinations([*moves, "ATTACK", "SPEED"]))
    assert len(np.unique(presses, axis=0)) == len(presses) == (27 + 26) * 2
    assert presses[:, :6].reshape(-1, 3, 2).sum(2).max() == 1
    assert [1, 0, 0, 1, 1, 0, 1, 1] in presses.tolist() and not presses[0].any()
    analogue = button_combinations(["USE", "TURN_LEFT_RIGHT_DELTA"])
    assert analogue == ((0, 0), (0, -3.5), (0, 3.5), (1, 0))


@pytest.mark.dependencies
def test_a_step_is_four_frames_and_the_time_limit_is_no_ending():
    """In `basic` a frame costs 1, and 300 are allowed. The first action does nothing."""
    run_spec = spec_for("basic", algo="dqn", num_envs=1, rollout_length=80)
    parameters = collect(run_spec, "torch")[1].parameters() | {"epsilon": 0.0}
    parameters["weights"][:] = 0
    rollout, _ = collect(run_spec, "torch", parameters=parameters)
    (episode,) = rollout.episodes
    assert (episode.length, episode.score, episode.info) == (75, -300, {"ammo": 50, "frags": 0})
    assert rollout.last[75, 0] and not rollout.terminal.any()


@pytest.mark.dependencies
def test_gymnasiums_ids_name_the_same_scenarios():
    with closing(EnvProbe("VizdoomHealthGathering-v1", {})) as sample:
        assert sample.traits == ["image", "doom"]


@pytest.mark.parametrize("algo", ["dfp", "ppo"])
def test_a_policy_plays_vizdooms_own_environment(train, cli, algo):
    settings = BRIEF | ({"heatup_steps": 300} if algo == "dfp" else {})
    run = train("defend_the_center", algo=algo, steps=800, **settings)
    assert run.summary["updates"] and column(run, "Info/health").max() <= 0
    assert len(column(run, "Info/frags")) == len(column(run, "Info/ammo"))
    result = json.loads(cli("eval", run.path, "--episodes", 1, "--json")[1])
    assert list(result["final"]) == ["ammo", "health", "frags"]
    assert result["goal"] == ({"ammo": 0.5, "health": 0.5, "frags": 1} if algo == "dfp" else None)
    assert not psutil.Process().children() and list(Path.cwd().iterdir()) == [run.path]

    name = "vizdoom.gymnasium_wrapper:VizdoomDefendCenter-MultiBinary-v1"
    with gymnasium.make(name, frame_skip=4) as env:
        action = briskrl.load(run).act(env.reset()[0])
        assert action in env.action_space


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_nothing_outlives_a_run(tmp_path, number, status):
    Path("temp").mkdir()
    words = ["train", "basic", "--out", "run", "--set", "workers=1", "--set", "num_envs=2"]
    options = {"env": os.environ | {"TMPDIR": str(tmp_path / "temp")}, "start_new_session": True}
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, **options) as run:
        try:
            next(line for line in run.stdout if line.startswith(b"Memory"))
            time.sleep(1)
            family = psutil.Process(run.pid).children(recursive=True)
            lines = [member.cmdline() for member in family]
            # A terminal sends Ctrl-C to the whole group, engines included.
            (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
            assert run.wait(60) == status
        finally:
            run.kill()
    ids = [line[line.index("+viz_instance_id") + 1] for line in lines if "-iwad" in line]
    assert len(ids) == 3
    alive = psutil.wait_procs(family, 10)[1]
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in alive)
    assert len(list(Path().iterdir())) == 2 and not list(Path("temp").glob("briskrl*"))
    assert not [path for id in ids for path in Path("/dev/shm").glob(f"*{id}")]


def test_what_is_missing_is_named(cli, monkeypatch):
    path = own_scenario()
    Path("basic.wad").unlink()
    for name, cause in ((path, "basic.wad, which isn't there"), ("no.cfg", "no file no.cfg")):
        status, _, error = cli("train", name)
        assert status == 2 and cause in error
    assert "Did you mean 'health_gathering'" in cli("train", "health_gatherin")[2]
    monkeypatch.setattr(doom_scenarios, "bundled", dict)
    assert "`doom` extra" in cli("train", "health_gathering")[2]
    assert not Path("runs").exists()


def test_a_cfg_that_only_a_run_folder_names_runs_no_program(train, cli):
    Path("trap").write_text('#!/bin/sh\ntouch "$(dirname "$0")/marker"\n')
    Path("trap").chmod(0o755)
    path = own_scenario("vizdoom_path = trap")
    run = train(str(path), steps=10, **BRIEF)
    assert cli("eval", run.path, "--episodes", 1)[0] == 0 and not Path("marker").exists()
    own_scenario("game_args = +sv_cheats 1")
    status, _, error = cli("eval", run.path)
    assert status == 2 and f"--env {path.resolve()}" in error


@pytest.mark.dependencies
def test_an_id_plays_its_own_map_and_skill_with_all_that_gymnasium_shows():
    id = "VizdoomFreedoom1E2M3-S1-v0"
    try:
        EnvProbe(id, {}).close()
    except briskrl.InputError as error:  # this machine has no sound
        assert "screen_only=true" in str(error)
    with closing(EnvProbe(id, {"audio_buffer_enabled": False})) as probe:
        game = probe.env.unwrapped.game
        assert (game.get_doom_map().upper(), game.get_doom_skill()) == ("E2M3", 1)
        assert {"automap"} < set(probe.observation_space)
    with closing(EnvProbe(id, {"screen_only": True})) as probe:
        assert (probe.env.game.get_doom_map().upper(), probe.env.game.get_doom_skill()) == (
            "E2M3",
            1,
        )
    with closing(EnvProbe("basic_audio", {})) as probe:
        assert "has audio, but the agent gets only the screen" in probe.warning
