"""The model that the specimens' agents ask. `python -m support.specimen_model COMMAND...` runs a command beside it."""

import os
import subprocess
import sys

from support.models import ModelServer, Reply


def answer(request, folder="."):
    """Uses a tool twice if it is offered one, and then answers. Each request is an effect, named TOPIC-TURN."""
    turns = request.body.get("messages") or request.body["input"]
    topic = next(turn["content"] for turn in turns if turn.get("role") == "user")
    name = f"{topic if isinstance(topic, str) else topic[0]['text']}-{len(request.results) + 1}"
    subprocess.run(["sh", "effect.sh", name], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    if request.body.get("tools") and len(request.results) < 2:
        return Reply(None, calls=[("look_up", {"order": f"tool-of-{name}"})])
    return f"the answer to {name}"


if __name__ == "__main__":
    with ModelServer(answer) as server:
        env = os.environ | server.openai_env | server.anthropic_env
        del env["PYTHONPATH"]
        sys.exit(subprocess.call(sys.argv[1:], env=env))
