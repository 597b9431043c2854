import os
import socket
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("devices_program.py")


def run_processes(*argument_lists):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen([sys.executable, PROGRAM, *arguments], env=environment, **options)
        for arguments in argument_lists
    ]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, output in zip(processes, outputs, strict=True):
        assert process.returncode == 0 and "same" in output.split(), output[-3000:]


def test_train_on_four_devices_equals_one_device(tmp_path):
    run_processes([tmp_path])


def test_train_in_two_processes_equals_one_device(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_processes([tmp_path, address, "0"], [tmp_path, address, "1"])
