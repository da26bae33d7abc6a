"""tools/install_packages.sh, among stand-ins for apt that describe other distributions."""

import os
import shutil
import subprocess

import pytest
from server import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="this system has no dpkg")

STAND_INS = {
    "sudo": 'exec "$@"',
    "apt-get": 'echo "$*"',
    "dpkg-query": '[[ ${!#} =~ $MISSING ]] || echo "installed "',
    "apt-cache": """
        case $2 in
          libboost-dev) echo "  Candidate: $DEFAULT_BOOST" ;;
          libboost*1.81-dev) echo "  Candidate: $BOOST_1_81" ;;
          *) echo "  Candidate: 1.0" ;;
        esac""",
}


@pytest.fixture
def install(tmp_path):
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def install(missing, default_boost="1.83.0.1", boost_1_81="(none)"):
        env = {"MISSING": missing, "DEFAULT_BOOST": default_boost, "BOOST_1_81": boost_1_81}
        env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        script = ROOT / "tools" / "install_packages.sh"
        return subprocess.run([script], env=env, capture_output=True, text=True)

    return install


def installed(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.partition("--no-install-recommends")[2].split()


def test_apt_does_not_run_when_nothing_is_missing(install):
    result = install("^$")
    assert (result.returncode, result.stdout) == (0, "")


def test_only_what_is_missing_is_installed(install):
    assert installed(install("fmt|ninja")) == ["ninja-build", "libfmt-dev"]


def test_a_new_distribution_gets_its_default_boost(install):
    assert installed(install("boost")) == ["libboost-dev", "libboost-json-dev"]


def test_debian_12_gets_boost_1_81(install):
    result = install("boost", default_boost="1.74.0.3", boost_1_81="1.81.0-5")
    assert installed(result) == ["libboost1.81-dev", "libboost-json1.81-dev"]


def test_a_distribution_that_is_too_old_is_told_so_and_left_unchanged(install):
    result = install("boost|cmake", default_boost="1.74.0.3")
    assert result.returncode == 1
    assert "too old" in result.stderr
    assert "install" not in result.stdout
