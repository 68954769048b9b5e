import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rocmforge import download
from rocmforge.errors import WorkError

pytestmark = pytest.mark.quick


@pytest.fixture
def answering(monkeypatch):
    """A server that gives these statuses in turn. For None it hangs up before its first byte."""
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status := statuses.pop(0):
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(b"content")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda *given: statuses.extend(given) or f"http://127.0.0.1:{server.server_port}/file"
        server.shutdown()


@pytest.mark.parametrize("failure", [None, 503, 429])
def test_a_request_that_got_no_bytes_is_tried_again(home, answering, failure):
    with download.fetched(home, answering(failure, failure, 200), None) as (path, _):
        assert path.read_bytes() == b"content"


@pytest.mark.parametrize("statuses", [(None,) * download.ATTEMPTS, (404,)])
def test_it_gives_up_at_last_or_on_a_clear_answer(home, answering, statuses):
    with pytest.raises(WorkError), download.fetched(home, answering(*statuses, 200), None):
        pass
