"""What a user installs: a wheel, built from the sdist.

Compiling everything again takes minutes, so the same wheel is also the build with ASan and UBSan.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from fastpath.build import ROOT

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1800)]

PACKAGES = ("fastpath/", "fastpath_command.py", "pyops/", "toolkits/")
# Inlining, optimising and inline checks take most of a compiler's time.
QUICKLY = "-O0 -g1 -UCYTHON_INLINE --param asan-instrumentation-with-call-threshold=0"
SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize=null,pointer-overflow"
NATIVE_TESTS = {  # By folder.
    ".": "fuzz",
    "fastpath": "parcel ring text",
    "pyops": "aggregates dedup expression_functions expressions joins sort syslog windows writing",
    "pyops/links": "inspection links",
    "saving": "saving",
    "toolkits/network": """capture_writing dhcp dns dns_pairs files flow_names flows geo geo_files headers http netflow
        netflow_values reassembly sflow tls""",
}
TOO_SLOW = "tests/fastpath/test_ring.py::test_two_processes_lose_repeat_and_reorder_nothing[long]"


def run(*command, cwd, **variables):
    environment = os.environ | {"PYTHONPATH": ""} | variables
    return subprocess.check_output(command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, text=True)


@pytest.fixture(scope="module", autouse=True)
def only_when_asked_for(pytestconfig):
    if "packaging" not in pytestconfig.getoption("markexpr"):
        pytest.skip("runs only with -m packaging, as `make sanitize` does")


@pytest.fixture(scope="module")
def sources():
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    return [name for name in listed.split("\0") if (ROOT / name).is_file()]


@pytest.fixture(scope="module")
def copy(tmp_path_factory, sources):
    folder = tmp_path_factory.mktemp("sources")  # An old egg-info in the checkout would add files.
    for name in sources:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    script = tmp_path_factory.mktemp("compiler") / "cc"
    script.write_text(f'#!/bin/sh\nexec gcc "$@" {QUICKLY} {SANITIZED}\n')
    script.chmod(0o755)
    return script


@pytest.fixture(scope="module")
def wheel(copy, compiler):
    # The sdist, and from that the wheel. In an environment of its own, Cython would find nothing in its cache.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=copy, CC=str(compiler))
    (wheel,) = copy.glob("dist/*.whl")
    return wheel


@pytest.fixture(scope="module")
def installed(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder, symlinks=True, with_pip=True)
    run("bin/pip", "install", wheel, cwd=folder)
    return folder


@pytest.fixture
def runtime(tmp_path):
    """The variables that the wheel's modules need. Each process leaves its report, if any, in `tmp_path`."""
    # Without libstdc++, ASan would not find the function by which pyarrow throws.
    libraries = [run("gcc", f"-print-file-name={name}", cwd=ROOT).strip() for name in ("libasan.so", "libstdc++.so")]
    log = f"log_path={tmp_path}/report"
    return {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": f"detect_leaks=0:handle_abort=1:allocator_may_return_null=1:{log}",
        "UBSAN_OPTIONS": f"abort_on_error=1:{log}",  # Its own message goes only to stderr, but ASan logs the abort.
    }


@pytest.fixture
def sanitized(copy, wheel, runtime, tmp_path):
    """Runs Python among the wheel's modules, and gives its status and the reports of every process that it started."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(copy)
    variables = runtime | {"PYTHONPATH": str(copy)}

    def sanitized(*arguments):
        process = subprocess.run([sys.executable, *arguments], cwd=copy, env=os.environ | variables, check=False)
        return process.returncode, "".join(report.read_text() for report in tmp_path.iterdir())

    return sanitized


def test_the_wheel_has_each_file_of_the_packages_and_each_extension_and_nothing_else(wheel, sources):
    expected = {name for name in sources if name.startswith(PACKAGES)}
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    expected |= {str(Path(name).with_suffix(suffix)) for name in expected if name.endswith(".pyx")}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_the_demo_runs(installed, runtime):
    assert "100,000 messages" in run("bin/fastpath", "demo", cwd=installed, **runtime)


def test_a_new_toolkit_builds_against_the_wheel(installed, runtime):
    steps = run("bin/fastpath", "new", "meter", cwd=installed, **runtime).partition("\n\n")[2]
    assert " passed" in run("sh", "-ec", steps, cwd=installed, **runtime)


def in_a_child(statement):
    """Whose end goes unnoticed, as that of a worker might."""
    return f"import os\nif os.fork(): os.wait()\nelse: {statement}"


def test_an_overread_in_the_wheel_is_reported(sanitized):
    overread = r"from toolkits.network.geoip.tree import Database; Database('', bytearray(b'\xe1' * 999), 2000, 0, 998)"
    status, reports = sanitized("-c", in_a_child(overread))
    assert status == 0 and "heap-buffer-overflow" in reports


def test_undefined_behaviour_is_reported(sanitized, compiler, copy):
    (copy / "shift.c").write_text("int shift(int bits) { return 1 << bits; }")
    run(compiler, "-shared", "-fPIC", "shift.c", "-o", "shift.so", cwd=copy)
    status, reports = sanitized("-c", in_a_child("import ctypes; ctypes.CDLL('./shift.so').shift(40)"))
    assert status == 0 and "shift_out_of_bounds" in reports


def test_the_native_tests_pass_under_the_sanitizers(sanitized):
    files = [
        Path("tests", folder, f"test_{name}.py") for folder in NATIVE_TESTS for name in NATIVE_TESTS[folder].split()
    ]
    options = ["-q", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "--max-worker-restart=0"]
    status, reports = sanitized("-m", "pytest", *options, f"--deselect={TOO_SLOW}", *files)
    assert not reports, reports
    assert status == 0
