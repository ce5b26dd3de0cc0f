"""`with_model.py COMMAND...` runs a command with a scripted model in the place of OpenAI, so that it needs no key."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        last, message = request["messages"][-1], {"role": "assistant", "content": None}
        print(f"the model is asked about: {last['content']}", flush=True)
        if last["role"] == "tool":
            message["content"] = f"Refunded, with {last['content']}."
        else:
            function = {"name": "refund", "arguments": '{"order":"A1"}'}
            message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
        usage = {"prompt_tokens": 60, "completion_tokens": 15, "total_tokens": 75}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"model": request["model"], "choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        """Each request is printed above."""


server = HTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
given = {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "OPENAI_API_KEY": "none", "no_proxy": "*"}
sys.exit(subprocess.call(sys.argv[1:], env=os.environ | given))
