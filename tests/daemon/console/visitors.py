"""Someone who uses the console with no script: they open pages, and send the forms that are on them."""

from html.parser import HTMLParser
from urllib.parse import urlencode

from starlette.testclient import TestClient

from tests.daemon.serving import PASSWORD

TRIAL = "/trials/masked"


class Document(HTMLParser):
    """`fields` are what the form in <main> would send untouched, and `text` is what <main> says."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.fields, self._words, self._main, self._area = [], {}, [], False, None
        self.feed(html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.append((tag, given))
        self._main |= tag == "main"
        if self._main and tag == "textarea":
            self._area = given["name"]
            self.fields[self._area] = ""
        elif (
            self._main
            and tag == "input"
            and (given.get("type") not in ("file", "radio", "checkbox") or "checked" in given)
        ):
            self.fields[given["name"]] = given.get("value") or ""

    def handle_endtag(self, tag):
        self._area = None
        self._main &= tag != "main"

    def handle_data(self, data):
        if self._area:
            self.fields[self._area] += data
        elif self._main:
            self._words.append(data + " ")

    def having(self, attribute):
        return [given for _, given in self.tags if attribute in given]

    @property
    def invalid(self):
        return {given["name"] for given in self.having("aria-invalid")}


class Visitor:
    def __init__(self, app, name=None, password=PASSWORD, origin="https://testserver"):
        self.client = TestClient(app, base_url=origin, headers={"Accept": "text/html"})
        if name:
            assert "sign-in" not in self.fill("/sign-in", name=name, password=password).url.path

    def open(self, path, /, **query):
        """A path without a leading slash is under the trial."""
        path = path if path.startswith("/") else f"{TRIAL}/{path}"
        return _read(self.client.get(f"{path}?{urlencode(query)}" if query else path))

    def send(self, page, file=None, /, **fields):
        """`file` is the content of the form's file, or each file's (name, content) by its field."""
        files = {"file": ("upload.csv", file)} if isinstance(file, bytes) else file
        return _read(self.client.post(page.url, data=page.document.fields | fields, files=files))

    def fill(self, path, file=None, /, **fields):
        return self.send(self.open(path), file, **fields)

    def review(self, participant, site="leeds", **more):
        return self.open("randomize/review", participant=participant, site=site, **{"strata.stage": "1"} | more)


def _read(response):
    response.document = Document(response.text if "html" in response.headers.get("content-type", "") else "")
    response.says = response.document.text
    return response
