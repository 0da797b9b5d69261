"""Ray's defaults call cloud metadata and statistics addresses, so it gets a network of its own."""

import os
import shutil
import subprocess
from pathlib import Path

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def can_isolate():
    has_tools = shutil.which("unshare") and shutil.which("ip")
    return has_tools and not subprocess.run([*ISOLATED, "true"], capture_output=True).returncode


def isolated(command, home, **options):
    """Runs `command` where only loopback exists. All that it starts ends with it."""
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return subprocess.run(
        [*ISOLATED, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command],
        env=os.environ | SWITCHES | {"HOME": home},
        **options,
    )
