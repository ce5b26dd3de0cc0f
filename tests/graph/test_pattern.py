"""The parser of patterns against noise."""

from hypothesis import given
from hypothesis import strategies as st

from activegraph_cli.errors import InvalidError
from activegraph_cli.graph.pattern import Pattern


@given(st.lists(st.sampled_from([*"()[]:ab ,é\0", "->", "<-", "-", "(a)", "-[:r]->", "<-[:r]-", "(b:k)"])).map("".join))
def test_any_pattern_parses_or_points_at_a_column(text):
    try:
        pattern = Pattern(text)
    except InvalidError as error:
        assert 1 <= int(error.message.split("column ")[1].split(":")[0]) <= len(text) + 1  # noqa: PT017
    else:
        assert len(pattern.chain) == len(pattern.links) + 1 == text.count("(")
