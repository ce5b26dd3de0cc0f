"""Lives on a `blocks` edge: once the first task is done, the edge goes and the second is ready."""

import json
import sys

bind = json.load(sys.stdin)["bind"]
done, waiting = bind["a"]["id"], bind["b"]["id"]
print(json.dumps({"type": "relation.removed", "payload": {"src": done, "kind": "blocks", "dst": waiting}}))
print(json.dumps({"type": "object.updated", "payload": {"id": waiting, "patch": {"status": "ready"}}}))
