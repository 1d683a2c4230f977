"""`unshare -rn python on_ray.py BUNDLE INPUT`: jobs on a real Ray cluster that can reach nothing.

`ray.init` asks cloud metadata addresses who it is, whatever its settings. So this refuses to start Ray unless
loopback is the only network interface that is up.
"""

import fcntl
import json
import os
import socket
import struct
import sys
from functools import partial
from pathlib import Path

_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1  # From linux/sockios.h and linux/if.h.


def keep_to_loopback():
    with socket.socket() as handle:
        for _, name in socket.if_nameindex():
            answer = fcntl.ioctl(handle, _GET_FLAGS, struct.pack("16s24x", name.encode()))
            if struct.unpack_from("16xH", answer)[0] & _UP:
                sys.exit(f"{name} is up, so this is not a new network namespace.")
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def main(bundle, source):
    import pytest
    from ray.cluster_utils import Cluster

    import gcbm_serve
    from gcbm_serve.batch.execution import running
    from gcbm_serve.batch.store import planning
    from tests.gcbm_serve.batch.jobs import Stopped, stop_after

    planning._MOST_PART_ROWS, running.COMMIT_ROWS = 64, 32
    log = Path(os.environ["READERS_LOG"])
    # The GPU is one in name only: an actor is given it, and its backend then finds none.
    cluster = Cluster(True, head_node_args={"num_cpus": 2, "num_gpus": 1, "include_dashboard": False})
    score = partial(
        gcbm_serve.score, bundle, source, "out.parquet", overrides="fixes.csv", ray=cluster.address
    )
    try:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
            stop_after(patch, 5)
            score(backend="cpu")
        log.rename("first.log")
        summary = score()
    finally:
        cluster.shutdown()
    Path("report.json").write_text(json.dumps({"scored": summary.scored, "driver": os.getpid()}))


if __name__ == "__main__":
    keep_to_loopback()
    main(*sys.argv[1:])
