"""Turning bytes into text, in every encoding and however the bytes arrive."""

from io import BytesIO

import pytest

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext.decode import read_text
from activegraph_cli.jsontext.stream import ValueStream

ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def in_pieces(data, size):
    file = BytesIO(data)
    return lambda _: file.read(size)


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_short_joined_and_damaged_inputs(encoding, bom, size):
    for text in ("", "1", "12", "123", "a\ufeffé😀"):
        assert read_text(in_pieces((bom + text).encode(encoding), size), 100) == text
    joined = f"{bom}{{}}\n\ufeff{{}}\n".encode(encoding)
    assert [line for page in ValueStream(in_pieces(joined, size), 100) for line, *_ in page] == [1, 2]
    damaged = f"{bom}a\né😀\n\ud800b\n\n".encode(encoding, "surrogatepass")
    with pytest.raises(InvalidError, match=f"^line 3: not valid UTF-{encoding.split('-')[1]}$"):
        read_text(in_pieces(damaged, size), 100)


@pytest.mark.parametrize("data", [b"\0", b"1\x002", b"\xff\xfe1", b"\xef\xbb"])
def test_an_input_that_is_cut_off_in_its_first_bytes_is_refused(data):
    with pytest.raises(InvalidError, match="line 1: not valid UTF-"):
        read_text(in_pieces(data, 10), 100)
