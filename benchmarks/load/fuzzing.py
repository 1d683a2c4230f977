"""Schemathesis against the service's own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

from benchmarks.checks import Check
from benchmarks.load.bench import Plan
from gcbm_serve.system.local_server import LocalServer


def schemathesis(server: LocalServer, plan: Plan, scratch: Path) -> list[Check]:
    print("Schemathesis")
    before = server.log().count("(status=")
    options = ["--seed", "0", "--max-examples", str(plan.fuzz_examples), "--checks", "not_a_server_error"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/docs.json", *options]
    run = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    log = server.log()
    print(run.stdout + run.stderr if run.returncode else f"  {log.count('(status=') - before:,} requests")
    return [
        Check("Schemathesis's exit code, looking for a 5xx", run.returncode, "=", 0),
        Check("5xx in the service's access log, over the whole run", log.count("(status=5"), "=", 0),
    ]
