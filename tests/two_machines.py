"""Run by test_devices.py in a network of its own: TensorFlow's server listens on every interface that it finds."""

import fcntl
import json
import socket
import struct
import sys
from pathlib import Path

from servers import free_ports, kill_tree, running
from support import COMMAND, wait_for

SIOCSIFFLAGS, UP_AND_RUNNING = 0x8914, 0x41
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
spec = Path(sys.argv[1])
cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}


def machine(index):
    config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    return running([*COMMAND, "run", spec, "--set", "name=two"], spec.with_name(f"{index}.log"), {"TF_CONFIG": config})


with machine(0) as chief:
    with machine(1) as doomed:
        wait_for(lambda: chief.poll() is not None or list(spec.parent.glob("runs/two/steps/checkpoints/*.json")), 200)
        kill_tree(doomed)
    with machine(1) as successor:
        sys.exit(chief.wait(200) or successor.wait(30))
