"""What every JoyRL file has: the environment, the limits, the device and the mode."""

from typing import Annotated, Any, Literal

import gymnasium
from gymnasium.envs.registration import find_highest_version, parse_env_id
from msgspec import Meta

from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Natural, Stack
from briskrl.envs.adapters.atari import ids as atari_ids
from briskrl.settings import values
from briskrl.settings.joyrl.algorithms import READERS
from briskrl.settings.joyrl.keys import Keys
from briskrl.settings.layers import Config, Layer, Test

# What JoyRL's code fixes.
_IMPLIED = {"activation": "relu", "normalize_observations": False, "learning_rate_floor": 1.0}
# These only fit an environment to JoyRL's own networks.
_ADAPTERS = (
    "MultiHeadObsWrapper",
    "MultiHeadActionWrapper",
    "ReshapeImageObsWrapper",
    "FrameStack2Numpy",
    "ClipAction",
)
_FOR_TESTING = ("env_name", "algo_name", "mode", "seed", "max_steps", "max_step", "test_eps")


def read(content: bytes) -> Config:
    keys = Keys(content)
    name = str(keys.raw("algo_name") or "PPO").strip()
    known = {each.lower(): entry for each, entry in READERS.items()}
    if name.lower() not in known:
        raise InputError(
            f"algo_name is {name[:40]}, whose JoyRL settings briskrl doesn't read. It reads those "
            f"of: {', '.join(READERS)}."
        )
    algo, read_algorithm = known[name.lower()]
    config = Config(Layer({"algo": algo, **_IMPLIED}))
    _general(keys, config)
    _environment(keys, config)
    read_algorithm(keys, config)
    _mode(keys, config)
    config.notes += keys.notes()
    return config


def _general(keys: Keys, config: Config) -> None:
    settings, is_newer = config.layer.values, bool(keys.env)
    settings["seed"] = keys.get("seed", 0, Natural)
    settings["num_envs"] = keys.get("n_interactors", 1, Count)
    keys.idle["n_workers"] = "the layout is chosen for this machine"
    # In the newer layout, -1 is no limit.
    for ours, names, default in (
        ("max_episodes", "train_eps max_episode", 100),
        ("max_episode_steps", "max_steps max_step", 200),
    ):
        if (limit := keys.get(names, -1 if is_newer else default, Annotated[int, Meta(ge=-1)])) > 0:
            settings[ours] = limit
    settings["eval_episodes"] = keys.get("eval_eps online_eval_episode", 10, Natural)
    if not keys.get("online_eval", True, bool):
        settings["eval_episodes"] = 0
    if period := keys.get("eval_per_episode", None if is_newer else 5, Count):
        settings["eval_every_episodes"] = period
    if (target := keys.get("reward_threshold", None, float)) is not None:
        settings["target"] = target
    if "max_episodes" not in settings:
        config.notes.append(
            "it sets no limit on episodes, so the preset's budget of steps applies."
        )
        config.layer.keeps_budget = True
    device = keys.get("device", "custom", str).lower()
    device = keys.get("learner_device", "cpu", str).lower() if device == "custom" else device
    if device.partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(f"device must be cpu or cuda, but is {device[:40]!r}.")
    config.prefers_cuda = device != "cpu"
    if not config.prefers_cuda:
        settings["device"] = "cpu"


def _environment(keys: Keys, config: Config) -> None:
    arguments, settings = dict(keys.env), config.layer.values
    name = keys.raw("env_name")
    name = arguments.pop("id", None if name == "gym" else name)
    if name is not None:
        if not isinstance(name, str):
            raise InputError("env_name must be text, such as CartPole-v1.")
        settings["env"] = _current_version(name.strip(), config)
    wrappers = [
        keys.raw("wrapper"),
        arguments.pop("wrapper", None),
        arguments.pop("wrappers", None),
    ]
    _wrappers(
        [w for each in wrappers for w in (each if isinstance(each, list) else [each]) if w], config
    )
    for key in ("new_step_api", "render_mode", "render", "ignore_params"):
        if key in arguments:
            keys.given.setdefault(key, arguments.pop(key))
    config.layer.env_args = arguments


def _current_version(name: str, config: Config) -> str:
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        return name
    newest = find_highest_version(namespace, stem)
    if name in gymnasium.registry or version is None or newest is None or newest < version:
        return name
    current = f"{name.rpartition('-v')[0]}-v{newest}"
    config.notes.append(f"Gymnasium no longer has {name}, so {current} stands in for it.")
    return current


def _wrappers(wrappers: list[Any], config: Config) -> None:
    settings, left_out = config.layer.values, []
    is_atari = bool(wrappers) and atari_ids.parse(settings.get("env", ""), {}) is not None
    for wrapper in wrappers:
        options = wrapper if isinstance(wrapper, dict) else {"wrapper_name": wrapper}
        name = str(options.get("wrapper_name"))
        if name == "FrameStack" and not is_atari:
            settings["stack"] = values.convert("num_stack", options.get("num_stack", 4), Stack)
        elif name not in _ADAPTERS:
            left_out.append(name)
    if left_out:
        instead = (
            "briskrl prepares Atari's frames itself"
            if is_atari
            else ("they are JoyRL's code. To wrap an environment, name a function that makes it")
        )
        config.notes.append(f"not applied: the wrappers {', '.join(left_out)} ({instead}).")


def _mode(keys: Keys, config: Config) -> None:
    loads, path = keys.get("load_checkpoint", False, bool), keys.raw("load_path")
    episodes = keys.get(
        "test_eps", config.layer.values.get("max_episodes", 20) if keys.env else 20, Count
    )
    if keys.get("mode", "train", Literal["train", "test"]) == "train":
        keys.idle |= dict.fromkeys(("test_eps", "load_checkpoint", "load_path"), "mode is train")
        return
    config.test = Test(str(path) if loads and path else None, episodes)
    used = {*_FOR_TESTING, "max_episode", "load_checkpoint", "load_path"}
    keys.idle |= {key: "mode is test" for key in keys.given if key not in used}
    if not loads:
        keys.idle["load_path"] = "load_checkpoint is false"
