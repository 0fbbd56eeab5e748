"""The manual's examples are a promise: today's, and those of the last release."""

import re

import pytest
from manual import PAGES, examples, run_page, small_matbench
from support import FIXTURES

# tests/integrations runs these, and checks their numbers too.
OWN_TESTS = ("simulations.md", "other-programs.md")
RUN = [page for page in PAGES if examples(page) and page.name not in OWN_TESTS]
MOST_WORDS = 1500


@pytest.mark.parametrize("page", [*RUN, FIXTURES / "released_examples.md"], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with small_matbench(monkeypatch):
        run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_short_and_its_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert len([word for word in text.split() if re.search(r"\w", word)]) <= MOST_WORDS
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings]
            assert anchor in slugs, f"{path}#{anchor}"
