"""Reading cost, tokens and duration from a ctx."""

import pytest

from activegraph_cli.log.usage import Figures, figures_in


@pytest.mark.parametrize(
    ("ctx", "expected"),
    [
        (None, {}),
        ("[1]", {}),
        ("[" * 100_000 + "]" * 100_000, {}),
        ('{"estimated_cost_usd":"0.25","dur_ms":1e3}', {"cost_usd": 0.25, "dur_ms": 1000}),
        ('{"usage":{"total_tokens":2.6,"input_tokens":"2"}}', {"tokens": 3, "input_tokens": 2}),
        ('{"usage":{"output_tokens":9007199254740993}}', dict.fromkeys(("output_tokens", "tokens"), 2**53 + 1)),
        ('{"usage":{"input_tokens":1,"input_tokens":2}}', {"input_tokens": 1, "tokens": 1}),
        ('{"estimated_cost_usd":"nan","dur_ms":true,"usage":{"total_tokens":1e19,"input_tokens":"many"}}', {}),
    ],
    ids=["none", "no object", "too deep", "spellings", "usage", "past 53 bits", "repeated key", "no numbers"],
)
def test_a_figure_is_a_number_or_a_string_that_spells_one(ctx, expected):
    found = figures_in(ctx)
    assert {name: value for name in Figures.__slots__ if (value := getattr(found, name)) is not None} == expected
