"""Problems as their owners would write them, each with its owner's rule, and some simulators."""

from typing import Any, NamedTuple


class Problem(NamedTuple):
    env: str
    mark: float | None = None  # by default, the rule's score
    rule: str | None = None
    episodes: int = 200  # that score the saved policy
    seconds: int = 60
    arguments: dict[str, Any] = {}
    scored_with: dict[str, Any] = {}  # laid over `arguments`
    most_terminated: float = 1.0  # of those episodes
    is_held_out: bool = False  # of every sweep of the recipes
    published: float | None = None  # SAC's in TD-MPC2's results, or gymnax's PPO's


def _owned(module: str, env: str, rule: str, **more: Any) -> Problem:
    return Problem(f"{__name__}.{module}:{env}", rule=f"{__name__}.{module}:{rule}", **more)


def _simulated(name: str, mark: float, **more: Any) -> Problem:
    return Problem(f"shimmy:dm_control/{name}-v0", mark, episodes=20, **more)


def _played(game: str, mark: float, episodes: int, **more: Any) -> Problem:
    return Problem(f"{__name__}.games:minatar", mark, None, episodes, 120, {"game": game}, **more)


PROBLEMS = {
    "Battery": _owned(
        "battery", "Battery", "rule", mark=55_000, episodes=26, scored_with={"split": "test"}
    ),
    "Drone": _owned("drone", "Quad", "Rule", mark=205, most_terminated=0.02),
    "Inventory": _owned("retail", "Inventory", "base_stock"),
    "Tickets": _owned("retail", "Tickets", "booking_curve", episodes=500),
    "Heat pump": _owned("utilities", "HeatPump", "thermostat", episodes=100),
    "Water tower": _owned("utilities", "WaterTower", "level_switches", is_held_out=True),
    "Autoscaler": _owned("computing", "Autoscaler", "target_utilisation", episodes=100),
    "Bitrate": _owned("computing", "Bitrate", "buffer_based", episodes=500, is_held_out=True),
    "cartpole-swingup": _simulated("cartpole-swingup", 835, published=835),
    "ball_in_cup-catch": _simulated("ball_in_cup-catch", 950, published=978, is_held_out=True),
    "finger-spin": _simulated("finger-spin", 900, published=873),
    "reacher-hard": _simulated("reacher-hard", 900, published=517, is_held_out=True),
    "walker-walk": _simulated("walker-walk", 940, published=953),
    "cheetah-run": _simulated("cheetah-run", 700, published=595),
    "MinAtar Breakout": _played("Breakout", 25, 100, published=28),
    "MinAtar Asterix": _played("Asterix", 10, 100, published=15),
    "MinAtar Freeway": _played("Freeway", 55, 20, published=58, is_held_out=True),
    "MinAtar SpaceInvaders": _played("SpaceInvaders", 90, 50, published=131),
}
