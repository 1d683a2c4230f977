"""A process's peak memory. It needs Linux."""

from pathlib import Path


def peak_megabytes(pid: int | None = None) -> float:
    """By default this process's. Unlike `ru_maxrss`, it doesn't start from the peak of the parent."""
    status = Path(f"/proc/{pid or 'self'}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
