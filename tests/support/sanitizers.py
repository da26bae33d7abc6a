"""Which sanitizers the build under test has."""

import re

import pytest
from server import BUILD

_cache = BUILD / "CMakeCache.txt"
_found = _cache.exists() and re.search(r"^SLUICE_SANITIZE:\w+=(.*)", _cache.read_text(), re.M)
SANITIZERS = _found[1] if _found else ""


def skip_if_sanitized(reason):
    return pytest.mark.skipif(bool(SANITIZERS), reason=f"-fsanitize={SANITIZERS}: {reason}")
