"""Parses the manual's fenced blocks, command lines and links."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.requirements import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def parse_tokens(text):
    for block in MarkdownIt("commonmark").enable("table").parse(text):
        yield block
        yield from block.children or ()


def get_code_blocks(text, *languages):
    return [token.content for token in parse_tokens(text) if token.type == "fence" and token.info in languages]


def parse_command_lines(script):
    """Yield the arguments of each `vastfleet` command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if not re.search(r"\bvastfleet\s", line):
            continue
        lexer = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars=True)
        lexer.whitespace_split, commands = True, [[]]
        for word in lexer:
            if set(word) <= set(lexer.punctuation_chars) and word:
                commands.append([])
            elif commands[-1] or not re.match(r"\w+=", word):  # skips leading variable assignments
                commands[-1].append(word)
        yield from (words[1:] for words in commands if words[1:] and Path(words[0]).name == "vastfleet")


def get_anchors(page):
    tokens = list(parse_tokens(page.read_text()))
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
