"""What the tests of the reports share."""

import re

import numpy as np

MARKUP = "</table></script><script>document.title='ran'</script><img src=x onerror=alert(1)>"
LAPTOP, TELEPHONE, PAPER = (1280, 720), (360, 720), (700, 1000)


def column(page, heading, table="#ranking"):
    headings = page.locator(f"{table} tr").first.locator("th").all_text_contents()
    place = next(n for n, text in enumerate(headings, 1) if text.startswith(heading))
    cells = page.locator(f"{table} td:nth-child({place})")
    return [text.strip() for text in cells.all_text_contents()]


def boxes(page, selector):
    """Each element's left, top, right and bottom."""
    edges = "({left, top, right, bottom}) => [left, top, right, bottom]"
    script = f"all => all.map(one => one.getBoundingClientRect()).map({edges})"
    return np.array(page.eval_on_selector_all(selector, script)).reshape(-1, 4)


def brightness(page, name):
    colour = page.evaluate(f"getComputedStyle(document.body).{name}")
    return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]])


def check_any_page(page, least_plot_width=320):
    """Text stays text, and the page fits a telephone, the dark and paper."""
    assert MARKUP in page.inner_text("body") and page.title() != "ran"
    assert page.evaluate("document.documentElement.scrollWidth") <= TELEPHONE[0]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    # Plots are drawn 360 pixels wide, with text of 12 or more.
    plots = boxes(page, "figure img, figure svg, .panels svg")
    assert len(plots) and (plots[:, 2] - plots[:, 0]).min() > least_plot_width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth <= 720)")
    page.emulate_media(color_scheme="dark")
    assert brightness(page, "backgroundColor") < 40 and brightness(page, "color") > 200
    inverted = "[...document.images].map(image => getComputedStyle(image).filter != 'none')"
    assert all(page.evaluate(inverted))
    page.set_viewport_size({"width": PAPER[0], "height": PAPER[1]})
    page.emulate_media(media="print")
    assert brightness(page, "color") < 40 and not any(page.evaluate(inverted))
    cells = boxes(page, "th, td")
    assert cells[:, 2].max() <= PAPER[0] and (cells[:, 2] > cells[:, 0]).all()
