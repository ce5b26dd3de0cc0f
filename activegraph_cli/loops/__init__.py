"""Tool loops: conversations in which a model calls tools, and the agent runs them by itself.

`recorded` reads a run's chat requests as exchanges, and links each to the next. `verdicts` says what would happen if an
answer were served again, with the help of `evidence`. `steering` takes each request at the gateway. In a resume,
`continuing` stops the script or skips turns, and in a check there is `checking`. Both are `following` the record.
`restoring` makes recorded turns fit to be sent, and `handed` puts them into later requests.
"""

# What `check --ignore` calls the results of such tools.
TOOL_RESULTS = "tool-results"
