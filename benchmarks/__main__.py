"""Every benchmark in turn, each in a process of its own. Run nothing else meanwhile."""

import subprocess
import sys

NAMES = [
    "prob_best",
    "simulation",
    "regression",
    "analysis",
    "live",
    "http_randomize",
    "cli_start",
    "features",
    "past_looks",
    "console_pages",
    "nightly_load",
    "redcap",
    "audit_scale",
]

failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"Missed a target or failed: {', '.join(failed)}" if failed else 0)
