"""Times each feature through each interface, and ranks them by their distance from a floor."""

import os
import re

from benchmarks.everything import tools, training
from benchmarks.harness import Result


def everything() -> Result:
    """With CASES=pattern it times only those whose names match."""
    pattern, rows = re.compile(os.environ.get("CASES", "")), []
    for name, time in (training.cases() | tools.cases()).items():
        for scale in (1, 10) if pattern.search(name) else ():
            if timed := time(scale):
                seconds, floor = timed
                rows.append({"name": name, "scale": scale, "seconds": seconds, "floor": floor})
                print(f"{name} x{scale}: {seconds:.3g} s, {seconds / floor:.1f} floors", flush=True)
    return {"rows": sorted(rows, key=lambda row: -row["seconds"] / row["floor"])}
