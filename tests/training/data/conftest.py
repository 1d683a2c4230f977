import zlib

import pytest
from PIL import Image

from gcbm_serve.errors import DataError
from training.data import DataSettings, check_dataset


@pytest.fixture
def write(tmp_path):
    """Write a file under `tmp_path`: the given lines, or else an image unlike any other."""

    def write(name, *lines):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if lines:
            path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        else:
            Image.frombytes("L", (2, 2), zlib.crc32(name.encode()).to_bytes(4, "big")).save(path, "PNG")
        return path

    return write


@pytest.fixture
def pets(write):
    """The lines of a clean table of 24 images, which are written too."""
    lines = ["path,label,striped,size,shine"]
    for n in range(24):
        write(f"photos/{n}.jpg")
        striped, size = ("yes", "no", "")[n % 3], ("big", "small", "None", "")[n // 2 % 4]
        lines.append(f"photos/{n}.jpg,{('cat', 'dog')[n % 2]},{striped},{size},{n / 32}")
    return lines


@pytest.fixture
def check(capsys):
    """What `--check` says of some data."""

    def check(source, **settings):
        capsys.readouterr()
        try:
            check_dataset(source, DataSettings(**settings), 0)
        except DataError as error:
            return capsys.readouterr().err + str(error)
        return capsys.readouterr().err

    return check
