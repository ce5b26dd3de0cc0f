"""The eval command. The lab starts it in a checkout of the program that is to be scored."""

import json
import runpy
import sys

plural = runpy.run_path("plural.py")["plural"]
for case in map(json.loads, sys.stdin):
    got = plural(case["noun"])
    print(json.dumps({"id": case["id"], "score": int(got == case["plural"]), "note": f"it gave {got}"}))
