"""GitHub's API for one pull request's comments, on the loopback address."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN, BOT = "ghs_planted", "github-actions[bot]"
COMMENTS = "/repos/owner/project/issues/7/comments"


class FakeGitHub(HTTPServer):
    """`refusals` answer the next writes, each as a status, a message and headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = self.link_root = f"http://127.0.0.1:{self.server_port}"
        self.comments, self.refusals, self.methods, self.longest = [], [], [], 65_536
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, body, login=BOT):
        self.comments.append({"id": len(self.comments) + 1, "body": body, "user": {"login": login}})
        return self.comments[-1]

    @property
    def own(self):
        return [comment["body"] for comment in self.comments if comment["user"]["login"] == BOT]

    def answer(self, method, url, content):
        self.methods.append(method)
        if (method, url.path) == ("GET", COMMENTS):
            query = {key: int(value) for key, (value,) in parse_qs(url.query).items()}
            page, size = query.get("page", 1), min(query.get("per_page", 30), 100)
            link = f'<{self.link_root}{COMMENTS}?per_page={size}&page={page + 1}>; rel="next"'
            more = {"Link": link} if page * size < len(self.comments) else {}
            return 200, self.comments[(page - 1) * size : page * size], more
        if self.refusals:
            status, message, headers = self.refusals.pop(0)
            return status, {"message": message}, headers
        if len(content["body"]) > self.longest:
            return 422, {"message": "Validation Failed"}, {}
        if (method, url.path) == ("POST", COMMENTS):
            return 201, self.add(content["body"]), {}
        if method == "PATCH" and (
            id := re.fullmatch(r"/repos/owner/project/issues/comments/(\d+)", url.path)
        ):
            self.comments[int(id[1]) - 1].update(content)
            return 200, self.comments[int(id[1]) - 1], {}
        return 404, {"message": "Not Found"}, {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, reply, headers = 401, {"message": "Bad credentials"}, {}
        if self.headers["Authorization"] == f"Bearer {TOKEN}":
            status, reply, headers = self.server.answer(self.command, urlsplit(self.path), content)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass
