"""The scripts that run under `exec`, and their provider. Each is a process of its own: `agents.py NAME ARG...`."""

import json
import os
import random
import sys
import time
from statistics import median

_WORDS = ["alpha", "beta", "gamma", "delta", "market", "risk", "claim", "source", "memo", "audit", "graph", "agent"]
_MESSAGE_CHARS = 1000
_CALLED = "own_tool"
# So that `exec` leaves the run unfinished, and the next one is served.
UNFINISHED = 3


def steps(count: str) -> None:
    from activegraph_cli import step

    @step
    def double(n: int) -> dict[str, int]:
        return {"twice": 2 * n}

    started = time.perf_counter()
    for n in range(int(count)):
        assert double(n) == {"twice": 2 * n}
    print(time.perf_counter() - started)


def emits(folder: str, count: str) -> None:
    from activegraph_cli import Store

    store = Store(folder)
    run, started = store.run_start()["run"], time.perf_counter()
    for n in range(int(count)):
        store.emit(run, "x.tick", {"i": n})
    print(time.perf_counter() - started)


def turns(kilobytes: str, count: str, earlier: str = "0", tool: str = "") -> None:
    """Prints the median time of a turn. Each request is the conversation so far, which begins with that much text.

    Before them come `earlier` short requests. With a `tool`, each offers that, and so is a turn of a tool loop.
    """
    from http.client import HTTPConnection
    from urllib.parse import urlsplit

    url, chance = urlsplit(os.environ["OPENAI_BASE_URL"]), random.Random(1)
    connection = HTTPConnection(url.netloc)
    fields = {"model": "gpt-4o"} | ({"tools": [{"type": "function", "function": {"name": tool}}]} if tool else {})

    def ask(messages: list) -> tuple[float, dict]:
        content, started = json.dumps(fields | {"messages": messages}).encode(), time.perf_counter()
        connection.request("POST", f"{url.path}/chat/completions", content, {"authorization": "Bearer sk-of-the-bench"})
        answer = connection.getresponse().read()
        return time.perf_counter() - started, json.loads(answer)["choices"][0]["message"]

    def said(chars: int) -> dict:
        return {"role": "user", "content": "\n".join(" ".join(chance.choices(_WORDS, k=8)) for _ in range(chars // 50))}

    for _ in range(int(earlier)):
        ask([said(50)])
    messages, times = [said(_MESSAGE_CHARS) for _ in range(int(kilobytes))], []
    for _ in range(int(count)):
        seconds, answer = ask(messages)
        times.append(seconds)
        messages += [answer, said(50)]
    print(median(times))


def own_tools(count: str) -> None:
    """A tool loop whose tool is no step. It prints its time, and stops once the model has seen so many results."""
    from urllib.request import urlopen

    messages, started = [{"role": "user", "content": "Go."}], time.perf_counter()
    fields = {"model": "gpt-4o", "tools": [{"type": "function", "function": {"name": _CALLED}}]}
    for n in range(int(count) + 1):
        content = json.dumps(fields | {"messages": messages}).encode()
        with urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", content) as reply:
            answer = json.load(reply)["choices"][0]["message"]
        if int((call := answer["tool_calls"][0])["function"]["arguments"]) == int(count):
            break
        messages += [answer, {"role": "tool", "tool_call_id": call["id"], "content": f"{n} " * (_MESSAGE_CHARS // 4)}]
    print(time.perf_counter() - started)


def posts(url: str, count: str) -> None:
    """Prints the median time of a POST to an ordinary API."""
    from urllib.request import urlopen

    times = []
    for n in range(int(count)):
        started = time.perf_counter()
        with urlopen(f"{url}/orders", b'{"order":%d}' % n) as reply:
            reply.read()
        times.append(time.perf_counter() - started)
    print(median(times))


def provider() -> None:
    """Prints its port, and then gives every request the same short answer, or a call of one tool if that is offered."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    choice = {"index": 0, "message": {"role": "assistant", "content": "Go on."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 25_000, "completion_tokens": 3, "total_tokens": 25_003}

    def response(choice: dict) -> bytes:
        content = json.dumps({"id": "c", "model": "gpt-4o", "choices": [choice], "usage": usage}).encode()
        return (
            b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(content) + content
        )

    def calling(results: int) -> bytes:
        call = {"id": os.urandom(8).hex(), "type": "function", "function": {"name": _CALLED, "arguments": str(results)}}
        return response(choice | {"message": {"role": "assistant", "tool_calls": [call]}})

    usual = response(choice)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            sent = self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(calling(sent.count(b'"tool_call_id"')) if _CALLED.encode() in sent[:200] else usual)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    sys.exit(UNFINISHED if "AG_EXEC" in os.environ else 0)
