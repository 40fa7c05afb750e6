from ipaddress import ip_network

import pytest

from prefixhunter.networks import networks_in

CLEAN = [ip_network("192.0.2.0/24"), ip_network("2001:db8::/32")]


@pytest.mark.parametrize(
    "content",
    [
        b"192.0.2.0/24\n2001:db8::/32\n",
        b"\xef\xbb\xbf192.0.2.0/24\r\n\r\n  2001:DB8::/32\t\r\n",
        b"# caf\xe9, 10.0.0.0/8\n192.0.2.0/24 # customers\r2001:db8::/32",
        b'"192.0.2.77/24";\n"2001:db8::1/32";\n',
        b"192.0.2.0/255.255.255.0,\xc2\xa02001:db8::/32\n",
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, content):
    (tmp_path / "networks_list").write_bytes(content)
    assert networks_in("networks_list", tmp_path) == CLEAN


def test_a_list_needs_no_file(tmp_path):
    assert networks_in("192.0.2.0/24, 2001:db8::/32,", tmp_path) == CLEAN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"192.0.2.0/24\n192.0.2.300/24\n", r"line 2: '192.0.2.300/24' is not a prefix"),
        (b"192.0.2.0 255.255.255.0\n", "line 1: .*mask"),
        (b"# none yet\n", "holds no prefix"),
        ("192.0.2.0/24\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        networks_in("list", tmp_path)


def test_a_typo_is_neither_a_prefix_nor_a_file(tmp_path):
    with pytest.raises(ValueError, match=r"'10.0.0.0/33' is not a prefix.*nor a file"):
        networks_in("192.0.2.0/24,10.0.0.0/33", tmp_path)
