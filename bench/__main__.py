"""Run every speed benchmark: on the CPU, and then on an NVIDIA GPU if there is one."""

import os
import shutil
import subprocess
import sys

from bench.support.common import make_parser

COMMANDS = {
    "cpu": [
        "speed",
        "time_to_quality",
        "commands",
        "reasoner_speed",
        "many_runs",
        "forecasting",
        "scale",
        "reading",
        "als",
        "tables",
        "tables_speed",
    ]
}
if shutil.which("nvidia-smi"):
    COMMANDS["cuda"] = ["gpu", "many_runs --gpu", "tables_speed --device cuda"]

make_parser(__doc__).parse_args()
for platform, commands in COMMANDS.items():
    for command in commands:
        arguments = [sys.executable, "-m", *f"bench.{command}".split(), *sys.argv[1:]]
        subprocess.run(arguments, check=True, env=os.environ | {"JAX_PLATFORMS": platform})
