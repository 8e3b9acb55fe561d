"""Pages on loopback. The same server is the browser's proxy, so nothing can leave the machine."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGES = {
    "/form": """<title>Zebrafish order</title>
        <h1>Quokka supplies</h1>
        <p>Fill in <b>every</b> field.</p>
        <form action="/thanks">
          <label>Name <input id="name" name="name"></label>
          <input name="children" aria-label="Children" value="2">
          <input type="password" aria-label="Password" value="hunter2">
          <select id="size" name="size" aria-label="Size">
            <option value="s">Small<option value="m">Medium<option value="l">Large
          </select>
          <label><input id="gift" type="checkbox" name="gift"> Gift</label>
          <button data-testid="send">Send</button>
          <button id="off" type="button" disabled onclick="document.title = 'on'">Off</button>
          <button id="unseen" hidden>Unseen</button>
        </form>""",
    "/thanks": "<title>Thanks</title><p>Axolotl received</p>",
    "/pad": """<title>Pad</title>
        <style>
          body { margin: 0; width: 3000px; height: 3000px }
          body > * { position: absolute; left: 0; width: 100px; height: 100px; margin: 0 }
        </style>
        <button id="a" style="top: 0"><b style="display: block; height: 80px">A</b></button>
        <button id="b" style="top: 0; left: 200px">B</button>
        <div id="box" tabindex="0" aria-label="Box" style="top: 200px; overflow: scroll">
          <div style="height: 900px"></div>
        </div>
        <button id="far" style="top: 2000px">Far</button>
        <script>
          seen = [];
          for (const type of ["click", "dblclick", "contextmenu", "mousemove", "mousedown",
                              "mouseup", "keydown", "keyup"]) {
            addEventListener(type, (e) => seen.push({type, on: e.target.closest("[id]")?.id ?? null,
              at: [e.clientX, e.clientY], shift: e.shiftKey, control: e.ctrlKey, key: e.key}));
          }
        </script>""",
    "/dialogs": """<title>Dialogs</title>
        <button onclick="answer = prompt('Who?', 'nobody')">Prompt</button>
        <button onclick="answer = confirm('Sure?')">Confirm</button>
        <a href="/thanks" target="_blank">Pop up</a>
        <a href="/file">Download</a>""",
    "/shadow": """<div id="host"><template shadowrootmode="open">
        <button style="position: fixed; inset: 0; width: 90px; height: 90px"
          onclick="document.title = 'inside'">Inside</button>
        </template></div>""",
    "/shadowed": """<title>Own</title><img name="title"><img name="body"><img name="host">
        <script>Array.prototype.toJSON = () => "a string"</script>
        <form tabindex="0" aria-label="Form" style="height: 600px">
          <input type="hidden" name="matches"><input type="hidden" name="parentElement">
          <input type="hidden" name="children"><input type="hidden" name="localName">
          <button type="button">Go</button>
        </form>""",
    "/framed": '<iframe src="/thanks"></iframe>',
    "/moving": """<script>
        onload = () => setTimeout(() => location.replace("/thanks"), +location.search.slice(1));
        </script>""",
    "/many": "<button>Go</button>" * 400,
    "/strict": """<meta http-equiv="Content-Security-Policy" content="default-src 'none'">
        <button>Strict</button>""",
    # Noise does not compress: as PNG in base64, this is over 16 MiB.
    "/noise": """<body style="margin: 0"><canvas width="2100" height="2100"></canvas><script>
        const noise = new ImageData(2100, 2100), pixels = new Uint32Array(noise.data.buffer);
        for (let i = 0; i < pixels.length; i++) pixels[i] = 0xff000000 | Math.random() * 0x1000000;
        document.querySelector("canvas").getContext("2d").putImageData(noise, 0, 0);
        </script>""",
}


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"http_proxy": self.url, "https_proxy": self.url}
        self.visits = []
        self.outbound = []  # what the browser wanted from any other host; never forwarded
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if not self.path.startswith("/"):
            self.do_CONNECT()
            return
        self.server.visits.append(self.path)
        path = self.path.partition("?")[0]
        if path == "/hang":
            self.server.closing.wait()
        elif path != "/drop":
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            if path == "/file":
                self.send_header("Content-Disposition", "attachment; filename=gift.txt")
            self.end_headers()
            self.wfile.write(f"<!doctype html>{PAGES.get(path, '')}".encode())

    def do_CONNECT(self):
        self.server.outbound.append(self.path)
        self.send_error(403)

    do_POST = do_CONNECT

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.02]).start()
        try:
            yield site
        finally:
            site.closing.set()
            site.shutdown()
