import os
import shutil
import subprocess
import sys

import pytest

from capsight.errors import CapsightError
from capsight.files.outputs import write_output, write_outputs
from tests.results.examples import read_visible_files

# Holds a partial file of each kind until it is killed.
WRITER_SCRIPT = """
import pathlib, sys
from capsight.files.atomic import atomic_write
from capsight.files.outputs import write_output
path = pathlib.Path(sys.argv[1], "a.txt")
with write_output(path) as staged, atomic_write(path) as partial:
    staged.touch(), partial.touch()
    print(flush=True)
    sys.stdin.read()
"""


def write_text(path, text):
    with write_output(path) as temporary_path:
        temporary_path.write_text(text)


def test_unchanged_output_is_replaced_in_a_copied_directory_too(tmp_path):
    write_text(tmp_path / "a/x.txt", "first")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copyfile)
    for name in "ab":
        write_text(tmp_path / name / "x.txt", "second")
        assert read_visible_files(tmp_path / name) == {"x.txt": b"second"}


def test_edit_with_same_size_and_time_blocks_all_files(tmp_path):
    write_text(path := tmp_path / "y.txt", "first")
    status = path.stat()
    path.write_text("FIRST")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(CapsightError, match="has changed"), write_outputs(tmp_path) as staging:  # noqa: PT012
        (staging / "x.txt").write_text("second")
        (staging / "y.txt").write_text("second")
    assert read_visible_files(tmp_path) == {"y.txt": b"FIRST"}


@pytest.mark.parametrize("kind", ["file", "directory", "symlink", "dangling symlink"])
def test_unrecorded_entry_is_protected(tmp_path, kind):
    write_text(tmp_path / "other.txt", "first")
    path = tmp_path / "x.txt"
    match kind:
        case "file":
            shutil.copy(tmp_path / "other.txt", path)
        case "directory":
            path.mkdir()
        case _:
            path.symlink_to("other.txt" if kind == "symlink" else "missing")
    inode = path.lstat().st_ino
    with pytest.raises(CapsightError, match="no record"):
        write_text(path, "second")
    assert (path.lstat().st_ino, (tmp_path / "other.txt").read_text()) == (inode, "first")


def test_partial_files_are_removed_only_after_their_process_dies(tmp_path):
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        partial_paths = set(tmp_path.rglob("*"))
        write_text(tmp_path / "b.txt", "first")
        assert len(partial_paths) == 4
        assert all(path.exists() for path in partial_paths)
        process.kill()
    (tmp_path / ".notes.partial.txt").write_text("notes")
    write_text(tmp_path / "b.txt", "second")
    assert read_visible_files(tmp_path) == {"b.txt": b"second", ".notes.partial.txt": b"notes"}
