"""What `--mask time` covers."""

import json
import time

import pytest
from support.recorded import exported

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


def test_a_recording_keeps_the_rule_that_it_was_made_with(ag):
    agent = ["--", "bash", "-c", 'active-graph call --name say -- echo "$WHAT"']
    ag("exec", "--mask", "time", *agent, env={"WHAT": "2925550100"})
    path = ag.cwd / exported(ag)
    ag("check", path.name, *agent, env={"WHAT": "2925550199"}, status=7)
    header, rest = path.read_text().split("\n", 1)
    assert json.loads(header)["masks"] == ["time:2"]
    path.write_text(header.replace('"time:2"', '"time"') + "\n" + rest)
    assert ag("check", path.name, *agent, env={"WHAT": "2925550199"}).json["ok"]
