"""briskrl, for jobs that need a callback. Takes its job as JSON, and prints its result as JSON."""

import json
import sys
from typing import Any

import briskrl


def main(job: dict[str, Any]) -> None:
    rollouts, goal = job.pop("rollouts", None), job.pop("running_reward", None)
    # Start-up ends after this many rollouts: the first may only have set the scaling.
    skip, marks = job.pop("skip", 1), []

    def watch(progress: briskrl.Progress) -> bool:
        marks.append(progress)
        if goal is not None:
            return progress.running_reward is None or progress.running_reward < goal
        return len(marks) < skip + rollouts + 1

    briskrl.train(**job, callback=watch)
    first, last = marks[skip], marks[-1]
    rate = (last.steps - first.steps) / (last.seconds - first.seconds)
    totals = {"steps": last.steps, "episodes": last.episodes, "final": last.running_reward}
    print(json.dumps({"rate": rate} | totals))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
