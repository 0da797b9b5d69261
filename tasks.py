"""Sets up .venv from the pinned versions, and runs a job in it. Needs only Python itself.

python tasks.py demo      trains Pong, and ends with a video and a report
python tasks.py quick     lints, type-checks, and runs the tests that are not marked slow
python tasks.py test      lints, type-checks, and runs every test
python tasks.py ranges    runs the quick and `dependencies` tests on the oldest and newest versions
python tasks.py oldest    the first half of that; `newest` is the second
python tasks.py install   installs all that the tests and benchmarks need
python tasks.py pin       writes the pinned versions anew, and checks each platform (needs uv)

For `ranges`, HOLD="torch ray" keeps those packages at their pinned versions.
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
BIN = VENV / SCRIPTS
EVERYTHING, DEMO = ROOT / "requirements.txt", ROOT / "requirements-demo.txt"
PLATFORMS = (
    "x86_64-manylinux_2_28",
    "aarch64-manylinux_2_28",
    "aarch64-apple-darwin",
    "x86_64-pc-windows-msvc",
)
# PyTorch's build decides whether these are needed, and it pins them itself.
_CUDA = re.compile(r"^(nvidia-|cuda-|triton==).*\n", re.MULTILINE)
# Otherwise glibc hands pages back and faults them in again, which is a tenth of a short process.
_KEEP_FREED_MEMORY = {
    "MALLOC_TOP_PAD_": str(2**26),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}
_COMPILE = """
import briskrl, gc, tempfile
gc.disable()
for env, algo in (("CartPole-v1", "ppo"), ("CartPole-v1", "dqn"), ("Pendulum-v1", "sac")):
    with tempfile.TemporaryDirectory() as out:
        briskrl.train(env, algo=algo, steps=2500, out=out, quiet=True)
"""
_PARALLEL = ("-n", 2, "--dist", "worksteal")


def run(*words: object) -> None:
    command = [str(word) for word in words]
    print(subprocess.list2cmdline(command), flush=True)
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def install(pins: Path = EVERYTHING) -> None:
    ready = VENV / f"{pins.stem}.ready"
    wanted = pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    if ready.exists() and ready.read_bytes() == wanted:
        return
    run(sys.executable, "-m", "venv", VENV)
    pip = (BIN / "python", "-m", "pip", "install", "--quiet")
    run(*pip, "--requirement", pins)
    run(*pip, "--no-deps", "--no-build-isolation", "--editable", ".")
    ready.write_bytes(wanted)


def demo() -> None:
    install(DEMO)
    briskrl = BIN / "briskrl"
    out = Path(os.environ.get("DEMO_OUT") or time.strftime("runs/demo-%Y%m%d-%H%M%S"))
    run(briskrl, "train", "PongDeterministic-v4", "--target", 19.7, "--out", out)
    run(briskrl, "eval", out, "--episodes", 1, "--video", out / "video.mp4")
    run(briskrl, "report", out, "--out", out / "report.html")


def lint() -> None:
    install()
    run(BIN / "ruff", "check", ".")
    run(BIN / "ruff", "format", "--check", ".")
    run(BIN / "mypy")
    run(BIN / "lint-imports")


def quick() -> None:
    lint()
    run(BIN / "pytest", *_PARALLEL, "-m", "not slow")


def test() -> None:
    install()
    # The kernels compile on the core that linting leaves idle, and not once in each test process.
    with subprocess.Popen([BIN / "python", "-c", _COMPILE]):
        lint()
    os.environ.update(_KEEP_FREED_MEMORY)
    run(BIN / "pytest", *_PARALLEL)


def _test_range_end(end: str) -> None:
    """Installs every extra in a new environment, at that end of each range in pyproject.toml."""
    import tomllib  # only after the check of Python's version

    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, groups = pyproject["project"], pyproject["dependency-groups"]
    extras = (each for name, each in project["optional-dependencies"].items() if name != "all")
    wanted = [*project["dependencies"], *itertools.chain(*extras)]
    if end == "oldest":
        wanted = [requirement.replace(">=", "==") for requirement in wanted]
    held = os.environ.get("HOLD", "").split()
    wanted = [requirement for requirement in wanted if _name(requirement) not in held]
    wanted += [pin for pin in EVERYTHING.read_text().splitlines() if _name(pin) in held]

    venv = ROOT / f".venv-{end}"
    python = venv / SCRIPTS / "python"
    run(sys.executable, "-m", "venv", "--clear", venv)
    pip = (python, "-m", "pip", "install", "--quiet", "--no-compile", "--prefer-binary")
    run(*pip, *wanted, *groups["build"], *groups["test"])
    run(*pip, "--no-deps", "--no-build-isolation", "--editable", ".")
    run(python, "-m", "pip", "freeze", "--exclude-editable")
    # Two versions of Numba would each overwrite the other's cache.
    os.environ["NUMBA_CACHE_DIR"] = str(venv / "kernels")
    run(python, "-m", "pytest", *_PARALLEL, "-m", "not slow or dependencies")


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def oldest() -> None:
    _test_range_end("oldest")


def newest() -> None:
    _test_range_end("newest")


def ranges() -> None:
    oldest()
    newest()


def _resolve(*options: object) -> str:
    command = ["uv", "pip", "compile", "--quiet", "--no-annotate", "--no-header"]
    command += ["--python-version=3.11", *map(str, options)]
    macos = {"MACOSX_DEPLOYMENT_TARGET": "15.0"}  # the oldest for which ViZDoom has a wheel
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | macos, text=True)


def pin() -> None:
    """Versions that are pinned already are kept. To upgrade one, delete its line first."""
    project = ("pyproject.toml", "--universal", "--group=build")
    _resolve(*project, "--extra=all", "--group=test", "--output-file", EVERYTHING)
    note = "# Made by `python tasks.py pin`:"
    pins = _CUDA.sub("", EVERYTHING.read_text())
    EVERYTHING.write_text(f"{note} briskrl's dependencies, its extras and the test tools.\n{pins}")
    with tempfile.TemporaryDirectory() as folder:
        (unneeded := Path(folder, "unneeded.txt")).write_text("torch")
        pins = _resolve(*project, "--group=demo", "-c", EVERYTHING, "--excludes", unneeded)
    DEMO.write_text(f"{note} what the demo needs, which is no PyTorch.\n{pins}")
    for path in (EVERYTHING, DEMO):
        for platform in PLATFORMS:
            _resolve(path, "--only-binary=:all:", "--python-platform", platform)
            print(f"{path.name} resolves to wheels for {platform}")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (demo, quick, test, ranges, oldest, newest, install, pin)}
    if len(sys.argv) != 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036  (this file runs before any install can refuse)
        sys.exit("briskrl needs Python 3.11 or newer: try python3.11 tasks.py")
    jobs[sys.argv[1]]()
