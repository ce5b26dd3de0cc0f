"""What a prompt says of the date and of git's status does not count, and nothing else is lost with it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from activegraph_cli.loops.ambient import ANY_DATE, CALLED_A_DATE, CALLED_TODAY, timeless

MOMENTS = ["%Y-%m-%d", "%a %b %d %Y", "%A, %B %d, %Y", "%d %B %Y", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S.%fZ", "%c"]
LABELS = ["Today is {}.", "Today's date: {}", "<current_date>{}</current_date>", "Current date and time: {}\nGo."]
DATES = st.datetimes().filter(lambda moment: moment.year >= 1000)


@given(DATES, DATES, st.sampled_from(MOMENTS), st.sampled_from(LABELS))
def test_todays_date_does_not_count(one, other, form, label):
    texts = [label.format(moment.strftime(form)) for moment in (one, other)]
    assert timeless(texts[0], CALLED_TODAY) == timeless(texts[1], CALLED_TODAY)


@pytest.mark.parametrize(
    ("text", "counts_below"), [("Book it for {}.", ANY_DATE), ("Date: {}", CALLED_A_DATE), ("Now: {}", CALLED_TODAY)]
)
def test_another_date_counts_unless_more_is_allowed(text, counts_below):
    for dates in (CALLED_TODAY, CALLED_A_DATE, ANY_DATE):
        is_alike = timeless(text.format("2027-01-04"), dates) == timeless(text.format("2027-01-05"), dates)
        assert is_alike == (dates >= counts_below)


LONG_STATUS = """On branch main
Changes not staged for commit:
  (use "git add <file>..." to update what will be committed)
\tmodified:   a.py

Untracked files:
\tb.py

no changes added to commit (use "git add" and/or "git commit -a")"""


@pytest.mark.parametrize(
    "form", ["Git status:\n{}\nFix it.", "git status: {}\nFix it.", "<status>\n{}\n</status> Fix it."]
)
def test_gits_status_does_not_count_and_the_task_does(form):
    states = ["", "(clean)", " M a.py\n?? b.py", "R  a -> b\n\n1a2b3c4 Rename", LONG_STATUS]
    assert len({timeless(form.format(state), CALLED_TODAY) for state in states}) == 1
    assert timeless(form.format(""), ANY_DATE) != timeless(form.format("").replace("Fix", "Drop"), ANY_DATE)


def test_the_folder_of_claude_codes_notes_does_not_count():
    texts = [
        f"Your notes are in `{home}/.claude/projects/-work-{name}/memory/`."
        for home, name in (("/a", "x"), ("/b", "y"))
    ]
    assert {timeless(text, CALLED_TODAY) for text in texts} == {"Your notes are in `<notes>/memory/`."}


@pytest.mark.parametrize("text", ["Grade this:\nA {}", "Set the status: {} now", "deadbeef {}"])
def test_other_text_counts(text):
    assert timeless(text.format("one"), ANY_DATE) != timeless(text.format("two"), ANY_DATE)
