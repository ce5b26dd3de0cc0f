"""What `--mask time` covers."""

import time

import pytest

from activegraph_cli.jsontext.masks import Masks, readable

AGENT = ["--", "bash", "-c", 'active-graph call --name say -- echo "$WHAT"; exit 1']
NOW = int(time.time())


def is_served(ag, one, other):
    ag("exec", "--key", "k", "--mask", "time", *AGENT, env={"WHAT": str(one)}, status=1)
    resumed = ag("exec", "--key", "k", "--strict", *AGENT, env={"WHAT": str(other)}, status=None)
    return resumed.out == f"{one}\n"


def test_times_of_about_now_are_covered(ag):
    def times(at):
        return f"{at} {at}.25 {at}123 {at}123456 {at}123456789 {time.strftime('%F %Y%m%d%H%M%S', time.gmtime(at))}"

    assert is_served(ag, times(NOW - 30 * 86400), times(NOW + 300 * 86400))


@pytest.mark.parametrize("number", ["292555010", "160000000", "299999999999", "2012345678901", "4711-22-3"])
def test_other_numbers_are_not(ag, number):
    assert not is_served(ag, f"{number}1", f"{number}2")


def test_the_rule_that_earlier_releases_kept_with_their_runs_is_unchanged():
    assert readable(Masks(["time"]).in_text("2925550100 1600000000 4711-22-33")) == "<masked> <masked> <masked>"
