"""A scripted stand-in for a model: the prompt picks one of these fixed answers."""

import json
import sys

CLAIMS = [
    {"text": "Nouns that end in a hissing sound take -es.", "quote": "ends in s, x, z, ch or sh takes -es"},
    {"text": "Many nouns that end in o take -es.", "quote": "Many nouns that end in o take -es"},
]
# Each experiment's issue, and the endings for which the coder then adds -es.
EXPERIMENTS = {"Add -es after s, x, z, ch and sh.": '("s", "x", "z", "ch", "sh")', "Add -es after o.": '"o"'}
LAST_LINE = '    return noun + "s"'


def answer_to(prompt):
    if prompt.startswith("Source:"):
        return {"claims": CLAIMS if prompt.startswith("Source: NOTES.md") else []}
    if "New claim:" in prompt:
        return {"contradictions": []}
    if "Propose one" in prompt:
        untried = [
            {"issue": issue, "cites": [f"claim#{n}"]} for n, issue in enumerate(EXPERIMENTS, 1) if issue not in prompt
        ]
        return untried[0] if untried else {"issue": "", "cites": []}
    issue = prompt.partition("\n")[0]
    rule = f'    if noun.endswith({EXPERIMENTS[issue]}):\n        return noun + "es"\n'
    turns = [
        {"tool": "read_file", "input": {"path": "plural.py"}},
        {"tool": "edit_file", "input": {"path": "plural.py", "old": LAST_LINE, "new": rule + LAST_LINE}},
        {"tool": "run_tests", "input": {}},
        {"answer": issue.removesuffix(".")},
    ]
    return turns[prompt.count("\nResult: ")]


print(json.dumps(answer_to(sys.stdin.read())))
