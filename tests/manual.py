"""Run the examples of a Markdown page, as a reader would: in order, beside `examples/`."""

import gzip
import hashlib
import json
import re
import shlex
import shutil
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

import ase.io
from pymatgen.io.ase import AseAtomsAdaptor
from support import ROOT, local_server

from eform.cli.main import run
from eform.data import matbench, sources

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^(<!-- not run: .+ -->\n+)?```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL
)
COMMAND = re.compile(r"(?:eform (\w+)|python (train|evaluate)\.py)(.*)")


def examples(page):
    """The language and text of each block that is not marked as one that cannot be run here."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        (language, text)
        for marked, language, text in blocks
        if not marked and (language == "python" or commands(text))
    ]


def commands(text):
    """eform's own; a block may also install packages or start a benchmark."""
    lines = text.replace("\\\n", "").splitlines()
    return [
        (found[1] or found[2], shlex.split(found[3], comments=True))
        for line in lines
        if (found := COMMAND.match(line))
    ]


def run_page(page):
    """Work in the current folder, and return the names that the Python examples defined."""
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": "example"}
    for language, text in examples(page):
        if language == "python":
            if saved := re.match(r"# (\w+\.py)\n", text):  # the reader is told to save it
                Path(saved[1]).write_text(text, encoding="utf-8")
            exec(compile(text, str(page), "exec"), names)
            continue
        for command, arguments in commands(text):
            with ExitStack() as stack:
                if ">" in arguments:
                    *arguments, _, path = arguments
                    stack.enter_context(redirect_stdout(stack.enter_context(Path(path).open("w"))))
                assert run(command, arguments) == 0, f"eform {command} {shlex.join(arguments)}"
    return names


@contextmanager
def small_matbench(monkeypatch):
    """The toy reference in the official file's layout, served in the place of that download."""
    rows = [
        [AseAtomsAdaptor.get_structure(atoms).as_dict(), atoms.info["e_form"]]
        for atoms in ase.io.read(ROOT / "examples" / "reference.extxyz", ":")
    ]
    text = json.dumps({"columns": ["structure", "e_form"], "data": rows}, default=list)
    content = gzip.compress(text.encode(), mtime=0)
    with local_server(lambda _: (200, content)) as (url, _):
        digest = hashlib.sha256(content).hexdigest()
        task = replace(matbench.find_task(), sha256=digest, urls=(url,))
        monkeypatch.setitem(matbench.TASKS, task.name, task)
        monkeypatch.setitem(sources.KNOWN_FILES, digest, "Matbench mp_e_form")
        yield
