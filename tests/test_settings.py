"""Presets, config files, and their order."""

import json
import tomllib
from importlib import resources
from pathlib import Path

import pytest
from msgspec.structs import replace

from briskrl.algorithms import BUILT_IN
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.layers import can_compile
from briskrl.settings import files
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import Request
from briskrl.settings.schema import PRESETS
from briskrl.settings.traits import between
from helpers import column, rows, spec_for
from tasks import Counter, Quiz

JOYRL = """\
general_cfg:
  algo_name: PPO
  env_name: CartPole-v1
  mode: train
  device: cuda
  seed: 4
  train_eps: 30
  test_eps: 3
  eval_eps: 2
  eval_per_episode: 10
  max_steps: 40
  show_fig: true
algo_cfg:
  ppo_type: kl
  actor_lr: 1e-4
  critic_lr: 0.002
  actor_hidden_dim: 16
  train_batch_size: 50
  eps_clip: 0.1
  kl_lambda: 0.25
  kl_beta: 1.2
  kl_alpha: 3
"""


def resolve(*layers, traits=()):
    return Request([Layer(layer) for layer in layers]).resolve("env", list(traits))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_table_is_valid(preset):
    data = tomllib.loads(
        (resources.files("briskrl.settings") / f"presets/{preset}.toml").read_text()
    )
    traits = [key for owner in data.values() for key, v in owner.items() if isinstance(v, dict)]
    assert preset == "sb3" or set(BUILT_IN) < set(data)
    for algo in BUILT_IN.keys() & data.keys():
        for trait in traits:
            assert resolve({"preset": preset, "algo": algo}, traits=[trait]).limits.steps


@pytest.mark.slow
def test_the_fast_atari_preset_is_one_recipe():
    pong, other = (spec_for(id).settings.flat() for id in ("PongDeterministic-v4", "ALE/Boxing-v5"))
    assert {key for key in pong if pong[key] != other[key]} == {"env", "noop_max"}


def test_an_atari_screen_grows_with_the_budget_and_stays_compiled():
    short, long = (spec_for("ALE/Boxing-v5", seconds=seconds).policy for seconds in (100, 1500))
    assert [each.parts[0].shape for each in (short, long)] == [(1, 42, 40), (1, 72, 80)]
    for length in range(101):
        part = replace(short.parts[0], shape=(1, *between([42, 40], [72, 80], length / 100)))
        assert can_compile(Architecture(replace(short, parts=(part,)))), part.shape


def test_sb3_preset_on_atari_is_rl_zoos():
    flat = spec_for("PongNoFrameskip-v4", preset="sb3").settings.flat()
    zoo = {"num_envs": 8, "rollout_length": 128, "epochs": 4, "minibatch_size": 256, "clip": 0.1}
    zoo |= {"learning_rate": 2.5e-4, "entropy_weight": 0.01, "network": "nature", "stack": 4}
    assert (
        zoo.items() | {("screen", (84, 84)), ("max_pool", True), ("noop_max", 30)} <= flat.items()
    )


def test_budget_and_horizon():
    preset = resolve({})
    assert preset.limits.steps == preset.run.horizon
    by_target = resolve({"target": "5"})
    assert (by_target.limits.steps, by_target.run.horizon) == (None, preset.run.horizon)
    assert resolve({"horizon": 7}, {"steps": "1e3"}).run.horizon == 1000
    assert resolve({"horizon": 7, "steps": "1_000"}).run.horizon == 7


def test_flags_beat_the_file_which_beats_the_preset(cli):
    Path("c.toml").write_text(
        'env = "CartPole-v1"\npreset = "sb3"\ngamma = 0.5\nepochs = 2\nsteps = 9999'
    )
    assert (
        cli("train", "--config", "c.toml", "--set", "epochs=1", "--steps", 10, "--out", "r")[0] == 0
    )
    saved = tomllib.loads(Path("r/config.toml").read_text())
    assert [saved[key] for key in ("rollout_length", "gamma", "epochs", "steps")] == [
        2048,
        0.5,
        1,
        10,
    ]


def test_a_file_as_windows_saves_it_and_people_type_it():
    Path("c.toml").write_bytes(
        '\ufeffAlgo = "A2C"\r\n\r\nLearning-Rate = "1e-2"\r\nsteps = 1e3\r\n'.encode()
    )
    settings = Request([files.read("c.toml").layer]).resolve("env", [])
    assert (settings.run.algo, settings.algorithm.learning_rate, settings.limits.steps) == (
        "a2c",
        0.01,
        1000,
    )


@pytest.mark.slow
def test_environment_arguments_survive_the_config(train, cli):
    run = train("FrozenLake-v1", env_args={"desc": ("SF", "FG"), "map_name": None}, steps=2000)
    assert files.read(run.path / "config.toml").layer.env_args == {
        "desc": ("SF", "FG"),
        "map_name": None,
    }
    assert json.loads(cli("eval", run.path, "--json")[1])["mean"] == 1
    run = train("FrozenLake-v1", env_args={"is_slippery": object()}, steps=1)
    assert "is_slippery was <object" in cli("eval", run.path)[2]


@pytest.mark.slow
def test_a_large_argument_leaves_the_config_readable(train):
    run = train(lambda prices: Counter(), env_args={"prices": [0.123456] * 20_000}, steps=1)
    assert isinstance(files.read(run.path / "config.toml").layer.env_args["prices"], files.Unsaved)


def test_a_preset_network_gives_way_on_small_images(train):
    run = train(Quiz, env_args={"observations": "image"}, preset="sb3", rollout_length=4, steps=1)
    assert run.summary["network"] == "small"


def test_joyrl_trains_and_then_tests(cli, monkeypatch):
    monkeypatch.setattr("briskrl.engines.accelerators.may_have_one", lambda: False)
    Path("joy.yaml").write_text(JOYRL)
    status, out, _ = cli("train", "--config", "joy.yaml")
    assert status == 0 and "no GPU. Using the CPU" in out
    for idle in ("show_fig (", "test_eps (mode is train)", "eps_clip (ppo_type is kl)"):
        assert f"no effect: {idle}" in out
    run = Path("runs/CartPole-v1-ppo-4")
    expected = {
        "objective": "kl",
        "learning_rate": 1e-4,
        "value_learning_rate": 0.002,
        "kl_weight": 0.25,
    }
    expected |= {"kl_band": 1.2, "kl_factor": 3, "hidden": [16, 16], "value_hidden": [256, 256]}
    saved = tomllib.loads((run / "config.toml").read_text())
    assert {key: saved[key] for key in expected} == expected
    assert 30 <= len(rows(run)) < 36 and column(run, "Episode Length").max() <= 40
    assert len(column(run, "Evaluation Reward")) == 3

    test = JOYRL.replace("mode: train", "mode: test\n  load_checkpoint: true\n  load_path: moved")
    Path("joy.yaml").write_text(test)
    run.rename("runs/moved")
    status, out, _ = cli("train", "--config", "joy.yaml")
    assert status == 0 and "in 3 episodes" in out and not run.exists()
    Path("runs/moved").rename("gone")
    assert "no run to load (load_path)" in cli("train", "--config", "joy.yaml")[2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.toml", "gama = 0.9", "unknown setting 'gama'. Did you mean 'gamma'?"),
        ("c.toml", 'epochs = "many"', "epochs must be a whole number"),
        ("c.toml", "epochs = true", "epochs must be a whole number"),
        ("c.toml", "seed = 1\ngamma = 0,9", "line 2"),
        ("c.toml", "format = 99", "needs a newer briskrl"),
        ("c.toml", "a = " + "[" * 5000, "nested too deeply"),
        ("c.toml", "#" * 70_000, "up to 64 kB"),
        ("c.toml", "env = 3", "env must be text"),
        ("c.toml", "[ppo]\ngamma = 0.9", "'ppo'"),
        ("c.yaml", JOYRL.replace("kl_beta", "kl_betta"), "'kl_betta'. Did you mean 'kl_beta'?"),
        ("c.yaml", JOYRL.replace("0.002", "fast"), "critic_lr must be a number"),
        ("c.yaml", JOYRL.replace("PPO", "SAC"), "algo_name is SAC, whose"),
        ("c.yaml", JOYRL.replace("  seed", " seed"), "line 6"),
        ("c.yaml", "general_cfg: !!python/object/apply:os.mkdir [marker]", "python/object"),
        ("c.yaml", "a: &a [1]\nb: [*a, *a]", "aliases"),
        ("c.yaml", "", "general_cfg and algo_cfg"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_cause(cli, tmp_path, name, content, message):
    Path(name).write_text(content)
    status, _, error = cli("train", "CartPole-v1", "--config", name)
    assert status == 2 and name in error and message in error and error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == [name]
