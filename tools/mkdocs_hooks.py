"""Add the generated reference to the site, and turn formulas into MathML, which needs no script."""

import html
import re

from latex2mathml.converter import convert
from manual.reference import pages
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

# GitHub renders these fences, and unlike between dollar signs, reads no Markdown in them.
_FENCE = re.compile(r"^```math\n(.*?)\n```$", re.DOTALL | re.MULTILINE)
_FUNCTION = re.compile(r"<mi>(log|cos|sin)</mi>")
# As pymdownx.arithmatex leaves them.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for name, text in pages().items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return _FENCE.sub(r"$$\n\1\n$$", markdown)


def on_page_content(content: str, **_: object) -> str:
    def as_mathml(found: re.Match[str]) -> str:
        tag, latex = found.groups()
        mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
        mathml = _FUNCTION.sub(r'<mo lspace="0.1em" rspace="0.17em">\1</mo>', mathml)
        return f'<{tag} class="formula">{mathml}</{tag}>'

    return _FORMULA.sub(as_mathml, content)
