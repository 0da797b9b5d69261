"""How many cores, and how much memory, this process may really use."""

from collections.abc import Iterator
from pathlib import Path

import psutil

_sharers = 1


def share_machine(among: int) -> None:
    """From now on, this process counts on only its share of the cores and the memory."""
    global _sharers
    _sharers = among


def usable_cores(root: Path = Path("/")) -> int:
    """The smaller of the affinity mask and the container's quota, rounded down to at least 1."""
    has_affinity = hasattr(psutil.Process, "cpu_affinity")  # macOS has none
    cores = len(psutil.Process().cpu_affinity()) if has_affinity else psutil.cpu_count() or 1
    return max(1, int(min([cores, *_quotas(root)])) // _sharers)


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the smaller of the machine's memory and the container's limit."""
    limits = (
        _read(folder / name).strip()
        for folder in _groups(root, "memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    )
    physical = int(psutil.virtual_memory().total)
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())]) // _sharers


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def address_space() -> tuple[int, int] | None:
    """The bytes in use and the limit, if there is one, as `ulimit -v` sets."""
    if not hasattr(psutil, "RLIMIT_AS"):  # only Linux and FreeBSD enforce one
        return None
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
    if limit == psutil.RLIM_INFINITY:
        return None
    return psutil.Process().memory_info().vms, limit


def _quotas(root: Path) -> Iterator[float]:
    for folder in _groups(root, "cpu"):
        for text in (
            _read(folder / "cpu.max"),
            f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}",
        ):
            fields = text.split()
            if len(fields) == 2 and fields[0].isdigit():  # no limit is "max" or -1
                yield int(fields[0]) / int(fields[1])


def _groups(root: Path, controller: str) -> list[Path]:
    """Our cgroup and those above it, whose limits bind us too, in either version's layout."""
    mount = root / "sys/fs/cgroup"
    groups = {Path("/")}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups |= {Path(path), *Path(path).parents}
    return [top / group.relative_to("/") for top in (mount, mount / controller) for group in groups]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
