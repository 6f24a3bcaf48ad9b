import os
import stat

import pytest

from presmoke.cluster.file_chunks import CHUNK_BYTES, Chunk, ChunkReader, write_chunk
from presmoke.util.errors import PresmokeError


@pytest.fixture
def there(tmp_path):
    (tmp_path / "there/kept").mkdir(parents=True)
    return tmp_path / "there"


@pytest.fixture
def here(tmp_path):
    return tmp_path / "here"


def bring(chunks, root):
    """Returns the size of each."""
    return [write_chunk(root, chunk) or len(chunk.data) for chunk in chunks]


def test_a_log_comes_in_bounded_pieces_and_each_byte_once_even_if_it_moves(there, here):
    reader, text = ChunkReader(there), os.urandom(2 * CHUNK_BYTES + 5)
    (there / "running.log").write_bytes(text)
    assert bring(reader.log("running.log", name="add"), here) == [CHUNK_BYTES, CHUNK_BYTES, 5]

    for root in (there, here):
        (root / "running.log").rename(root / "filed.log")
    (there / "filed.log").write_bytes(text + b"end")

    assert bring(reader.log("filed.log", name="add"), here) == [3]
    assert (here / "filed.log").read_bytes() == text + b"end"


def test_a_tree_keeps_odd_names_modes_and_links_and_leaves_out_pipes(there, here):
    odd = os.fsdecode(b"\xff \n.bin")
    (there / "kept" / odd).touch(mode=0o700)
    (there / "kept/link").symlink_to("nowhere")
    os.mkfifo(there / "kept/pipe")

    bring(ChunkReader(there).tree("kept"), here)

    assert sorted(os.listdir(here / "kept")) == ["link", odd]
    assert os.readlink(here / "kept/link") == "nowhere"
    assert os.access(here / "kept" / odd, os.X_OK)


def test_only_changed_files_are_sent_again(there, here):
    reader = ChunkReader(there)
    (there / "kept/same").write_text("unchanged")
    (there / "kept/result").write_text("first attempt")
    bring(reader.tree("kept"), here)
    (there / "kept/result").write_text("second")

    assert sum(bring(reader.tree("kept"), here)) == len("second")
    assert (here / "kept/result").read_text() == "second"


def test_nothing_is_written_through_a_link_that_an_earlier_attempt_left(there, here, tmp_path):
    (tmp_path / "precious").mkdir()
    (there / "kept/out").symlink_to(tmp_path / "precious")
    bring(ChunkReader(there).tree("kept"), here)
    (there / "kept/out").unlink()
    (there / "kept/out").mkdir()
    (there / "kept/out/result").write_text("second")

    bring(ChunkReader(there).tree("kept"), here)

    assert (here / "kept/out/result").read_text() == "second"
    assert not os.listdir(tmp_path / "precious")


def test_a_path_outside_the_run_directory_is_refused(here, tmp_path):
    for path in ("../escaped", f"{tmp_path}/escaped"):
        with pytest.raises(PresmokeError, match="not inside the run directory"):
            write_chunk(here, Chunk(path, stat.S_IFREG))
