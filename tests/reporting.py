"""Makes a report, and reads it as a browser would."""

from html.parser import HTMLParser

from hpcc_dl.config import EvaluateOptions
from hpcc_dl.inference.scorer import Scorer
from hpcc_dl.report import page
from hpcc_dl.report.findings import Findings
from making import records


class Page(HTMLParser):
    """Its tags, facts and warnings, and under each heading its tables' rows and its images."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.facts, self.warnings, self.rows, self.images = set(), {}, [], {}, {}
        self._text = ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag in ("h2", "td", "th", "dt", "dd", "p"):
            self._text, self._is_warning = "", ("class", "warning") in attributes
        elif tag == "tr":
            self.rows[self._heading].append([])
        elif tag == "img":
            self.images[self._heading].append(dict(attributes)["src"])

    def handle_data(self, data):
        self._text += data

    def handle_endtag(self, tag):
        text = " ".join(self._text.split())
        if tag == "h2":
            self._heading, self.rows[text], self.images[text] = text, [], []
        elif tag in ("td", "th"):
            self.rows[self._heading][-1].append(text)
        elif tag == "dt":
            self._name = text
        elif tag == "dd":
            self.facts[self._name] = text
        elif tag == "p" and self._is_warning:
            self.warnings.append(text)


def report(model, columns=None, chunk_rows=70, **selection):
    data = columns and records(columns, chunk_rows, **selection)
    scorer = Scorer(model, EvaluateOptions())
    return page.render(model, scorer, data and Findings(model, scorer, data))
