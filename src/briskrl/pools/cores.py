"""How many cores this process may really use."""

import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The smaller of the affinity mask and the container's quota, rounded down to at least 1."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(1, int(min([cores, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """A limit on any cgroup above ours binds us too."""
    mount = root / "sys/fs/cgroup"
    groups = {Path("/")}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups |= {Path(path), *Path(path).parents}
    for group in groups:
        relative = group.relative_to("/")
        v1 = mount / "cpu" / relative
        for text in (
            _read(mount / relative / "cpu.max"),
            f"{_read(v1 / 'cpu.cfs_quota_us')} {_read(v1 / 'cpu.cfs_period_us')}",
        ):
            fields = text.split()
            if len(fields) == 2 and fields[0].isdigit():  # no limit is "max" or -1
                yield int(fields[0]) / int(fields[1])


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
