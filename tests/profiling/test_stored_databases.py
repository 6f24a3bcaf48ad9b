"""A query that was written against a stored analysis must work on a new one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from presmoke.profiling.formats import DATABASE_FORMAT
from tests.profiling.builders import presmoke_analyze
from tests.profiling.cluster_profile import generate
from tests.profiling.test_parallel import rank

FIXTURES = Path(__file__).parent / "fixtures"
COLUMNS = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"


def write_every_kind(tmp_path):
    inputs = [generate(tmp_path / "database", 2, 1, 2, database=True)]
    for mode in ("data_parallel", "model_parallel", "pipeline_parallel"):
        rank(tmp_path / mode, 0, mode)
        inputs.append(tmp_path / mode)
    for source in inputs:
        presmoke_analyze(source, "--out", tmp_path / "out" / source.name)
    return sorted((tmp_path / "out").rglob("*.db"))


@pytest.mark.parametrize("version", range(1, DATABASE_FORMAT + 1))
def test_new_databases_have_every_column_of_the_stored_ones(tmp_path, version):
    written = set()
    for path in write_every_kind(tmp_path):
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (DATABASE_FORMAT,)
            written.update(database.execute(COLUMNS))
    with closing(sqlite3.connect(":memory:")) as stored:
        stored.executescript((FIXTURES / f"databases-{version}.sql").read_text())
        assert written >= set(stored.execute(COLUMNS)) != set()
