"""Prints docs/reference.md, from the command declarations and the help topics."""

from activegraph_cli.commands import GROUPS, manual
from activegraph_cli.commands.topics import TOPICS

print("# Command reference\n\nThe help pages, made by `python scripts/reference.py > docs/reference.md`.")
print("In the examples, `$R` and `$B` are run ids, and `$HASH` is a hash that `emit` printed.")
sections = {heading: " ".join(modules.values()).split() for heading, modules in GROUPS.items()}
for heading, names in (sections | {"Topics": list(TOPICS)}).items():
    print(f"\n## {heading}")
    for name in names:
        print(f"\n### {name}\n\n```text\n{manual.page(name)}\n```")
