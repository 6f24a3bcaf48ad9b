"""The readers, one module for each family of tools. Their samples are in tests/causes/logs/."""

from presmoke.causes.readers import (
    ascend,
    cmake,
    compilers,
    crashes,
    googletest,
    linkers,
    plain,
    pytest,
    python,
    sanitizers,
    shell,
)

# Of two readers that take the same line, the earlier one counts.
READERS = (
    *pytest.READERS,
    *python.READERS,
    *googletest.READERS,
    *sanitizers.READERS,
    *linkers.READERS,
    *compilers.READERS,
    *cmake.READERS,
    *crashes.READERS,
    *shell.READERS,
    *ascend.READERS,
    *plain.READERS,
)
