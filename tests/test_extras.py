"""What the extras allow on machines that the tests don't run on."""

import pytest
import tomli
from packaging.requirements import Requirement

from gcbm_serve.system.entry_points import PACKAGES_ROOT

EXTRAS = tomli.loads((PACKAGES_ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def linux(machine, kernel, python):
    return {
        "sys_platform": "linux",
        "platform_machine": machine,
        "platform_release": kernel,
        "python_version": python,
    }


JETPACK_6 = linux("aarch64", "5.15.148-tegra", "3.10")
JETPACK_7 = linux("aarch64", "6.8.12-tegra", "3.12")
RASPBERRY_PI = linux("aarch64", "6.6.51+rpt-rpi-2712", "3.11")
UBUNTU_22 = linux("x86_64", "5.15.0-119-generic", "3.10")
UBUNTU_24 = linux("x86_64", "6.8.0-45-generic", "3.12")


def allowed(extra, package, versions, machine):
    """Those of `versions` that the extra may install there: none, if it doesn't ask for the package."""
    rules = [
        need.specifier
        for need in map(Requirement, EXTRAS[extra])
        if need.name == package and (need.marker is None or need.marker.evaluate(machine))
    ]
    return [version for version in versions if rules and all(version in rule for rule in rules)]


@pytest.mark.parametrize(
    ("machine", "newest"), [(JETPACK_6, "12.9.4"), (JETPACK_7, "13.0"), (UBUNTU_22, "13.0")]
)
def test_cudas_bindings_suit_the_jetpack(machine, newest):
    assert allowed("tensorrt", "cuda-bindings", ["12.9.4", "13.0"], machine)[-1] == newest


@pytest.mark.parametrize("package", ["tensorrt", "tensorrt-lean"])
def test_a_jetson_keeps_its_own_tensorrt(package):
    found = [allowed("tensorrt", package, ["10.3"], machine) for machine in (JETPACK_6, JETPACK_7, UBUNTU_24)]
    assert found == [[], [], ["10.3"]]


@pytest.mark.parametrize(("extra", "package"), [("cpu", "onnxruntime"), ("gpu", "onnxruntime-gpu")])
def test_no_arm_board_gets_an_onnx_runtime_that_aborts_there(extra, package):
    versions = ["1.21.0", "1.21.1", "1.22.0", "1.22.1", "1.23.2"]
    for board in (JETPACK_6, RASPBERRY_PI):
        assert allowed(extra, package, versions, board) == ["1.23.2"]
    assert allowed(extra, package, versions, UBUNTU_22) == versions


def test_on_python_3_10_pytorch_is_for_cuda_12_as_onnx_runtime_is():
    versions = ["2.10.0", "2.11.0"]
    assert allowed("train", "torch", versions, UBUNTU_22) == ["2.10.0"]
    assert allowed("train", "torch", versions, UBUNTU_24) == versions
