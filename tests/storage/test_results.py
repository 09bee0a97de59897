"""Writing a result never overwrites a file."""

import pytest

from pushgrasp import InputError
from pushgrasp.storage.atomic import write_atomically
from pushgrasp.storage.results import check_output_conflicts, stage_result, write_result


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and ".pushgrasp" not in path.parts)
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_previous_result_is_archived_and_other_files_stay(tmp_path):
    write_result(tmp_path, {"color.png": "frame"})
    write_result(tmp_path, {"index.html": "1", "episodes/a": "1", "episodes/b": "1"})
    (tmp_path / "episodes" / "notes").write_text("user data")
    (tmp_path / "episodes" / "b").write_text("edited")
    write_result(tmp_path, {"index.html": "2"})
    write_result(tmp_path, {"index.html": "3"})
    assert read_files(tmp_path) == {
        "color.png": "frame",
        "episodes/notes": "user data",
        "episodes/b": "edited",
        "earlier-1/index.html": "1",
        "earlier-1/episodes/a": "1",
        "earlier-2/index.html": "2",
        "index.html": "3",
    }


def test_result_may_contain_subdirectories(tmp_path):
    for content in "12":
        with stage_result(tmp_path, "data/**/*") as staging_directory:
            write_atomically(staging_directory / "data/a/0", content)
    assert read_files(tmp_path) == {"earlier-1/data/a/0": "1", "data/a/0": "2"}


@pytest.mark.parametrize("kind", ["user file", "edited", "directory", "dangling link"])
def test_conflicting_user_file_is_refused(tmp_path, kind):
    path = tmp_path / "index.html"
    if kind == "edited":
        write_result(tmp_path, {path.name: "result"})
    if kind == "directory":
        path.mkdir()
    elif kind == "dangling link":
        path.symlink_to("missing")
    else:
        path.write_text("user data")
    before = read_files(tmp_path)
    for write_or_check in (
        lambda: check_output_conflicts(tmp_path, "*.html"),
        lambda: write_result(tmp_path, {path.name: "new"}),
    ):
        with pytest.raises(InputError, match=r"index\.html is in the way"):
            write_or_check()
    assert read_files(tmp_path) == before


def test_file_as_output_directory_is_refused(tmp_path):
    (tmp_path / "a").write_text("user data")
    for directory in (tmp_path / "a", tmp_path / "a" / "b"):
        with pytest.raises(InputError, match="a is a file"):
            write_result(directory, {"index.html": "new"})


def test_file_created_concurrently_and_the_result_are_both_kept(tmp_path):
    with pytest.raises(InputError, match="new-1"), stage_result(tmp_path, "index.html") as staging_directory:
        (staging_directory / "index.html").write_text("new")
        (tmp_path / "index.html").write_text("user data")
    assert read_files(tmp_path) == {"index.html": "user data", "new-1/index.html": "new"}


def test_interrupt_before_writing_keeps_the_previous_result(tmp_path):
    write_result(tmp_path, {"index.html": "1"})
    with pytest.raises(KeyboardInterrupt), stage_result(tmp_path, "index.html"):
        raise KeyboardInterrupt
    assert read_files(tmp_path) == {"index.html": "1"}
