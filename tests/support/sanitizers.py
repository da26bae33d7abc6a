"""Which sanitizers the build under test has."""

import re

from server import BUILD

_cache = BUILD / "CMakeCache.txt"
_found = _cache.exists() and re.search(r"^SLUICE_SANITIZE:\w+=(.*)", _cache.read_text(), re.M)
SANITIZERS = _found[1] if _found else ""
