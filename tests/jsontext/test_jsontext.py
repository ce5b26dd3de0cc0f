"""Reading, merging and comparing JSON text, against the standard library, SQLite and noise."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.model import merge_patch

from activegraph_cli import jsontext
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext.compare import same_value
from activegraph_cli.jsontext.patch import merge
from activegraph_cli.jsontext.stream import ValueStream

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
KEYS = st.sampled_from(["a", "b", "é", '"', "\\"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=10)
OBJECTS = st.dictionaries(KEYS, VALUES)


def compact(value, **options):
    return json.dumps(value, separators=(",", ":"), **options)


def dribbled(data, step):
    pieces = iter([data[start : start + step] for start in range(0, len(data), step)])
    return lambda _: next(pieces, b"")


@given(
    st.lists(OBJECTS, min_size=1, max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]),
    st.sampled_from([None, 2]),
    st.sampled_from(["\n", "\r\n", "\n\n \n", "", "array"]),
    st.booleans(),
    st.integers(1, 40) | st.just(10_000),
)
def test_a_stream_gives_its_values_however_it_is_laid_out_and_cut(values, encoding, indent, between, escaped, step):
    texts = [json.dumps(value, indent=indent, ensure_ascii=escaped) for value in values]
    whole = "[" + ",\n".join(texts) + "]" if between == "array" else between.join(texts)
    found = [item for page in ValueStream(dribbled(whole.encode(encoding), step), 10**6) for item in page]
    assert [text for _, _, text in found] == texts
    lines = whole.split("\n")
    assert all(text.split("\n")[0] in lines[line - 1] for line, _, text in found)


@given(st.binary(max_size=60) | st.text('{}[]",:\\u0 \n1e-tn', max_size=40).map(str.encode), st.integers(1, 9))
def test_noise_gives_json_or_an_error_that_names_a_line(data, step):
    try:
        texts = [text for page in ValueStream(dribbled(data, step), 1000) for _, _, text in page]
    except InvalidError as error:
        assert error.message.startswith("line ")  # noqa: PT017
    else:
        assert all(jsontext.evaluate("SELECT json_valid(?)", text) == (1,) for text in texts)


@given(VALUES, st.lists(OBJECTS, max_size=4), st.booleans())
def test_merge_follows_rfc_7386(target, patches, escaped):
    expected = target
    for patch in patches:
        expected = merge_patch(expected, patch)
    merged = merge(compact(target), [compact(patch, ensure_ascii=escaped) for patch in patches])
    assert compact(json.loads(merged)) == compact(expected)


def test_merge_keeps_the_spelling_of_what_it_leaves():
    assert merge(r'{"\u0061":1.0,"b":{"c":1E2,"d":"\/"}}', ['{"a":2.50,"b":{"e":-0}}']) == (
        r'{"\u0061":2.50,"b":{"c":1E2,"d":"\/","e":-0}}'
    )


@given(VALUES)
def test_a_value_equals_itself_in_another_spelling(value):
    assert same_value(compact(value), json.dumps(value, sort_keys=True, indent=1, ensure_ascii=False))
    assert json.loads(jsontext.dumps(jsontext.parse(compact(value)))) == value


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [("1.0", "1", True), ("1e2", "100", True), ("1", "true", False), ("1", '"1"', False), ("[]", "{}", False),
     ('{"a":null}', "{}", False), ("[1,2]", "[2,1]", False), ("18446744073709551617", "18446744073709551616", False),
     ("1e99999999999999999999", "2", False)],
)  # fmt: skip
def test_equality_by_value(left, right, same):
    assert same_value(left, right) is same
