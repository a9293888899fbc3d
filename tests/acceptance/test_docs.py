"""Runs the manual's commands, and checks its links and the command line's help."""

import itertools
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUN = ["README.md", "docs/cli.md", "docs/documents.md", "docs/grpc.md", "docs/pinot-tables.md"]
RUN += [str(page.relative_to(ROOT)) for page in PAGES if page.parent.name == "walkthroughs"]
# A shell block, unless it is marked, with the output that is shown right after it.
BLOCK = re.compile(r"^(?<!<!-- not run -->\n)```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
SEPARATOR = "--- next block ---"


def sluicer(*arguments, **options):
    return subprocess.run([BINARY, *arguments], capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize("page", RUN)
def test_commands_give_the_output_shown(page, server, tmp_path_factory):
    """In the output shown, … stands for any text."""
    blocks = BLOCK.findall((ROOT / page).read_text())
    script = f"echo '{SEPARATOR}'\n".join(commands for commands, _ in blocks)
    for port, address in ((9200, server.url), (9000, server.web), (9400, server.grpc)):
        script = script.replace(f"localhost:{port}", address)
    prelude = f'curl() {{ command curl -sS --fail-with-body "$@"; }}\nsluicer() {{ {Path(BINARY).resolve()} "$@"; }}\n'
    options = {"cwd": tmp_path_factory.mktemp("reader"), "env": os.environ | {"SLUICER_SERVER": server.grpc}}
    done = subprocess.run(["bash", "-ec", prelude + script], capture_output=True, text=True, check=False, **options)
    assert blocks and done.returncode == 0, done.stdout + done.stderr
    for (commands, shown), output in zip(blocks, done.stdout.split(SEPARATOR), strict=True):
        pattern = ".*".join(map(re.escape, shown.strip().split("…"))) or ".*"
        assert re.fullmatch(pattern, output.strip(), re.DOTALL), commands + output


def anchors(page):
    text = page.read_text()
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings} | set(
        re.findall(r'<a id="(.*?)"', text)
    )


def test_links_lead_somewhere_and_the_index_has_every_page():
    broken, indexed, known = [], set(), {page: anchors(page) for page in PAGES}
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in known[target]):
                broken.append(f"{page.name}: {path}#{anchor}")
            if page == ROOT / "docs/README.md":
                indexed.add(target)
    assert broken == []
    assert {page for page in PAGES if page.name != "README.md"} - indexed == set()


def helps(*command):
    """Yields each command that has no subcommands, with its help."""
    text = sluicer(*command, "--help").stdout
    listed = re.search(r"^Commands:\n((?:  .*\n)+)", text, re.MULTILINE)
    if not listed:
        yield command, text
    for name in re.findall(r"^  (?!help )(\S+)", listed[1] if listed else "", re.MULTILINE):
        yield from helps(*command, name)


def test_every_command_has_examples_and_every_example_parses():
    texts = [text for page in PAGES for text in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)]
    for command, text in helps():
        assert f"sluicer {' '.join(command)}" in text.partition("Examples:")[2], command
        texts.append(text.partition("Examples:")[2])
    for line in re.findall(r"(?:^ *|[|&] )sluicer (.*)", "\n".join(texts).replace("\\\n", ""), re.MULTILINE):
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        words = itertools.takewhile(lambda word: word not in ("<", "<<", ">", "&", "&&", "|"), words)
        # A wrong word before `--help` is still an error.
        done = sluicer(*(word.replace("$role", "query") for word in words), "--help")
        assert done.returncode == 0, line + done.stderr


def test_a_flag_wins_over_a_variable_which_wins_over_the_file(tmp_path):
    """The folder that `--geoip` lacks is named before anything starts."""
    (tmp_path / "sluicer.yaml").write_text("geoip: file\n")
    base = os.environ | {"SLUICER_CONFIG": "sluicer.yaml"}
    for flags, variables, winner in [
        ([], {}, "file"),
        ([], {"SLUICER_GEOIP": "variable"}, "variable"),
        (["--geoip", "flag"], {"SLUICER_GEOIP": "variable"}, "flag"),
    ]:
        assert (
            f"--geoip {winner} is not a folder" in sluicer("serve", *flags, cwd=tmp_path, env=base | variables).stderr
        )
    text = sluicer("serve", "--help").stdout
    assert len(re.findall(r"^ +--(?!reset-password)[a-z]", text, re.MULTILINE)) == text.count("[env: SLUICER_")
