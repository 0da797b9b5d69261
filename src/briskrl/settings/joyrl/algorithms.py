"""JoyRL's keys for each algorithm. What a file leaves out has JoyRL's default."""

from collections.abc import Callable
from typing import Any, NamedTuple

from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Positive, Width
from briskrl.settings import values
from briskrl.settings.algorithms import built_in_annotations
from briskrl.settings.joyrl.keys import Keys
from briskrl.settings.layers import Config

# Our setting: JoyRL's keys for it, and its default.
Table = dict[str, tuple[str, Any]]
_ACTOR_CRITIC: Table = {
    "gamma": ("gamma", 0.99),
    "learning_rate": ("actor_lr", 3e-4),
    "value_learning_rate": ("critic_lr", 1e-3),
    "entropy_weight": ("entropy_coef", 0.01),
}
_WHERE_GIVEN = {"gae_lambda": "gae_lambda", "max_grad_norm": "max_norm"}
_PPO: Table = {
    "objective": ("ppo_type", "clip"),
    "epochs": ("k_epochs", 4),
    "clip": ("eps_clip", 0.2),
    "minibatch_size": ("sgd_batch_size", 32),
    "kl_weight": ("kl_lambda", 0.5),
    "kl_target": ("kl_target", 0.1),
    "kl_band": ("kl_beta", 1.5),
    "kl_factor": ("kl_alpha", 2),
}
_DQN: Table = {
    "gamma": ("gamma", 0.95),
    "learning_rate": ("lr", 1e-4),
    "minibatch_size": ("batch_size", 64),
    "replay_steps": ("max_buffer_size buffer_size", 100_000),
    "epsilon_start": ("epsilon_start", 0.95),
    "epsilon_end": ("epsilon_end", 0.01),
}


class Layers(NamedTuple):
    widths: tuple[int, ...]
    activation: str | None
    has_others: bool  # than dense ones, such as convolutions


def read_layers(keys: Keys, *names: str) -> Layers | None:
    """The dense layers of those keys, in turn. Of several branches, the first is taken."""
    layers = [(name, layer) for name in names for layer in _flat(name, keys.raw(name) or [])]
    widths, activations, has_others = [], [], False
    for name, layer in layers:
        size = layer.get("layer_size", layer.get("layer_dim"))
        width = size[-1] if isinstance(size, list) and size else size
        if str(layer.get("layer_type")).lower() != "linear":
            has_others = True
        elif width != "n_actions":  # the older layout lists the output layer too
            widths.append(values.convert(f"a layer's size in {name}", width, Width))
            activations.append(
                str(layer.get("activation")).lower().replace("leakyrelu", "leaky_relu")
            )
    usable = (name for name in activations if name in ("relu", "tanh", "leaky_relu"))
    return Layers(tuple(widths), next(usable, None), has_others) if layers else None


def _flat(name: str, layers: Any) -> list[dict[str, Any]]:
    if not (isinstance(layers, list) and all(isinstance(layer, dict) for layer in layers)):
        raise InputError(f"{name} must be a list of layers, each with a layer_type and a size.")
    layers = [{str(key).lower(): value for key, value in layer.items()} for layer in layers]
    return _flat(name, layers[0]["layers"] or []) if layers and "layers" in layers[0] else layers


def _take(keys: Keys, table: Table, settings: dict[str, Any]) -> None:
    types = built_in_annotations(settings["algo"])
    settings |= {
        ours: keys.get(names, default, types[ours]) for ours, (names, default) in table.items()
    }


def _network(
    config: Config, setting: str, layers: Layers | None, otherwise: tuple[int, ...]
) -> None:
    settings = config.layer.values
    if layers and layers.has_others:
        if setting == "hidden":
            config.notes.append("its convolutions give way to briskrl's own network for images.")
        return
    settings[setting] = layers.widths if layers else otherwise
    if layers and layers.activation and setting == "hidden":
        settings["activation"] = layers.activation


def _actor_critic(keys: Keys, config: Config, batch: int) -> None:
    settings = config.layer.values
    _take(keys, _ACTOR_CRITIC, settings)
    _take(
        keys,
        {ours: (key, None) for ours, key in _WHERE_GIVEN.items() if key in keys.given},
        settings,
    )
    # In the newest layout, one network with one rate is the default.
    is_shared = not keys.get("independ_actor", not keys.raw("branch_layers"), bool)
    if is_shared:
        settings |= {"learning_rate": keys.get("lr", 1e-4, Positive), "value_learning_rate": None}
    keys.idle |= dict.fromkeys(
        ("actor_lr", "critic_lr") if is_shared else ("lr",),
        f"independ_actor is {not is_shared}".lower(),
    )
    keys.idle["critic_loss_coef"] = "it suits raw returns, and values are normalised here"
    shared = ("branch_layers", "merge_layers")
    for setting, role in (("hidden", "actor"), ("value_hidden", "critic")):
        own = (f"{role}_layers", f"{role}_branch_layers", f"{role}_merge_layers")
        layers = read_layers(keys, *shared) if is_shared else None
        keys.idle |= dict.fromkeys(
            own if layers else shared, f"independ_actor is {not is_shared}".lower()
        )
        width = keys.get(f"{role}_hidden_dim", 256, Width)
        _network(config, setting, layers or read_layers(keys, *own), otherwise=(width, width))
    steps = keys.get("train_batch_size update_freq batch_size", batch, Count)
    settings["rollout_length"] = -(-steps // settings["num_envs"])
    settings["entropy_floor"] = 1.0


def _ppo(keys: Keys, config: Config) -> None:
    settings = config.layer.values
    _actor_critic(keys, config, batch=256)
    _take(keys, _PPO, settings)
    settings["clip_floor"] = 1.0
    unused = (
        ["eps_clip"] if settings["objective"] == "kl" else [k for k in keys.given if k[:3] == "kl_"]
    )
    known = {names for names, _ in _PPO.values()}
    keys.idle |= {key: f"ppo_type is {settings['objective']}" for key in unused if key in known}


def _a2c(keys: Keys, config: Config) -> None:
    _actor_critic(keys, config, batch=20)
    keys.idle |= dict.fromkeys(
        ("k_epochs", "sgd_batch_size"), "a2c makes one update for each batch"
    )


def _dqn(**variant: bool) -> Callable[[Keys, Config], None]:
    def read(keys: Keys, config: Config) -> None:
        settings = config.layer.values
        _take(keys, _DQN, settings)
        period = keys.get("learn_frequency", 1, Count) / keys.get("n_steps_per_learn", 1, Count)
        settings |= {"double": False, "dueling": False, "prioritized": False} | variant
        settings |= {
            "dueling": keys.get("dueling", settings["dueling"], bool),
            "prioritized": settings["prioritized"]
            or str(keys.raw("buffer_type")).upper() == "PER_QUE",
            "loss": "squared",
            "n_step": 1,
            "epsilon_hold": 1,
            "rollout_length": 4,
            "heatup_steps": settings["minibatch_size"],
            "update_every_steps": period,
            "target_every_steps": max(1, round(period * keys.get("target_update", 4, Count))),
            # JoyRL's epsilon falls exponentially. This line explores as much in all.
            "epsilon_steps": max(1, round(2 * keys.get("epsilon_decay", 500, Positive))),
        }
        if settings["prioritized"]:
            exponents = {
                "priority_exponent": ("per_alpha", 0.6),
                "importance_exponent": ("per_beta", 0.4),
            }
            _take(keys, exponents, settings)
        width = keys.get("hidden_dim", 64, Width)
        layers = read_layers(keys, "value_layers") or read_layers(
            keys, "branch_layers", "merge_layers"
        )
        _network(config, "hidden", layers, otherwise=(width, width))

    return read


READERS: dict[str, tuple[str, Callable[[Keys, Config], None]]] = {
    "PPO": ("ppo", _ppo),
    "A2C": ("a2c", _a2c),
    "DQN": ("dqn", _dqn()),
    "DQN_CNN": ("dqn", _dqn()),
    "DoubleDQN": ("dqn", _dqn(double=True)),
    "DuelingDQN": ("dqn", _dqn(dueling=True)),
    "PER_DQN": ("dqn", _dqn(prioritized=True)),
}
"""By JoyRL's name: our algorithm, and what fills in its settings."""
