"""An OpenAI-compatible server on loopback that keeps its requests, and answers as a test says."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockOpenAI(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        # From a request to its steps: a delta to send, seconds to sleep, or an Event to wait for.
        self.script = lambda request: [{"content": f"Reply {len(self.requests)}."}]
        self.context = 1 << 20  # In characters, each of which counts as a token.
        self.ignores_eos = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.start(200 if self.path == "/v1/models" else 404)
        self.wfile.write(b'{"data": [{"id": "bench"}]}')

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        prompt = sum(len(message["content"]) for message in request["messages"])
        if prompt > self.server.context:
            self.start(400)
            error = {"message": "too long", "code": "context_length_exceeded"}
            self.wfile.write(json.dumps({"error": error}).encode())
            return
        self.start(200)
        tokens = request.get("max_tokens", 1) if self.server.ignores_eos else 1
        with suppress(ConnectionError):
            self.event(choices=[{"delta": {"role": "assistant", "content": ""}}])
            for step in self.server.script(request):
                if isinstance(step, dict):
                    self.event(choices=[{"delta": step}])
                elif isinstance(step, float):
                    time.sleep(step)
                else:
                    step.wait(60)
            self.event(choices=[], usage={"prompt_tokens": prompt, "completion_tokens": tokens})
            self.wfile.write(b"data: [DONE]\n\n")

    def start(self, status):
        self.send_response(status)
        self.end_headers()

    def event(self, **members):
        self.wfile.write(f"data: {json.dumps(members)}\n\n".encode())
