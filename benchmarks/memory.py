"""The memory that runs say they will need, against their measured peaks."""

import re
import sys

from benchmarks.atari import PONG
from benchmarks.harness import Result, fresh_folder, timed

_RUNS = (
    "CartPole-v1 --steps=20k",
    "CartPole-v1 --steps=20k --set=workers=3",
    "CartPole-v1 --steps=1500 --set=hidden=4096,4096 --set=epochs=1 --set=eval_episodes=0",
    "CartPole-v1 --steps=1500 --set=memory=lstm --set=memory_size=2048 --set=epochs=1",
    "CartPole-v1 --steps=1M --set=num_envs=512 --set=rollout_length=1024 --set=epochs=1",
    f"{PONG} --steps=10k",
    f"{PONG} --steps=3k --preset=paper",
    f"{PONG} --steps=3k --preset=paper --set=engine=torch",
    f"{PONG} --steps=50k --preset=paper --algo=dqn --set=replay_steps=49k --set=heatup_steps=49k",
)


def memory() -> Result:
    results = {}
    for run in _RUNS:
        words = ("-m", "briskrl", "train", *run.split(), f"--out={fresh_folder()}")
        _, peak, said = timed(sys.executable, *words)
        number, unit = re.findall(r"Memory: about ([\d.,]+) (.)B", said)[0]
        stated = float(number.replace(",", "")) * (1000 if unit == "G" else 1)
        results[run.replace("--set=", "")] = {"stated_mb": stated, "peak_mb": peak}
    return results
