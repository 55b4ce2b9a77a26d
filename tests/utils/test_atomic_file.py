import pytest

from proxy.utils.atomic_file import get_file_mode, write_atomically


def test_parent_directories_are_created(tmp_path):
    write_atomically(tmp_path / "new" / "file", b"data")
    assert (tmp_path / "new" / "file").read_bytes() == b"data"


@pytest.mark.parametrize(("mode", "expected"), [(None, 0o640), (0o600, 0o600)])
def test_permissions_are_kept_unless_given(tmp_path, mode, expected):
    path = tmp_path / "file"
    write_atomically(path, b"old", mode=0o640)
    write_atomically(path, b"new", mode=mode)
    assert get_file_mode(path) == expected


def test_symbolic_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_atomically(tmp_path / "link", b"data")
    assert (tmp_path / "target").read_bytes() == b"data"


def test_failed_write_leaves_no_temporary_file(tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "directory", b"data")
    assert [path.name for path in tmp_path.iterdir()] == ["directory"]
