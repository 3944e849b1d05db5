"""Complete the reference, and turn formulas into MathML, which needs no script."""

import html
import json
import re
from collections.abc import Iterator

import vocabulary
from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from errorbar.cli.app import app

# GitHub renders these fences, and unlike between dollar signs, reads no Markdown in them.
_FENCE = re.compile(r"^```math\n(.*?)\n```$", re.DOTALL | re.MULTILINE)
_FUNCTION = re.compile(r"<mi>(log|cos|sin)</mi>")
# As pymdownx.arithmatex leaves them.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_config(config: MkDocsConfig) -> None:
    # Or cyclopts would list negative flags for nested commands, which do not take them.
    for name in app:
        app[name].default_parameter = app.default_parameter


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "reference/names.md", content="\n".join(_names())))
    return files


def _names() -> Iterator[str]:
    yield "# Names\n\nA name stands for its class with the default settings, to which it links."
    for kind, names in vocabulary.names().items():
        links = (f"[`{k}`][errorbar.{cls}]" if cls else f"`{k}`" for k, cls in names.items())
        yield f"\n## {kind.capitalize()}s\n\n{', '.join(links)}"
    yield (
        "\n## Scores\n\nTheir meanings are with those of [rows](../evaluation.md#scores), "
        "[pixels](../pixels.md#scores), [instances](../instances.md#calibration) and "
        "[outliers](../ood-detectors.md#metrics).\n\n| Of | Names |\n| --- | --- |"
    )
    for kind, scores in vocabulary.scores().items():
        yield f"| {kind} | `{'`, `'.join(scores)}` |"
    yield (
        "\n## Keys of a study\n\n[Studies](../studies.md) explains them. An entry with a `name` "
        "also takes its settings.\n\n| In | Keys, with defaults |\n| --- | --- |"
    )
    for part, keys in sorted(vocabulary.study_keys().items()):
        shown = (f"`{k}`" + f" (`{json.dumps(v)}`)" * (v is not None) for k, v in keys.items())
        yield f"| {f'`{part}`' if part else 'The file'} | {', '.join(shown)} |"


def on_page_markdown(markdown: str, **_: object) -> str:
    return _FENCE.sub(r"$$\n\1\n$$", markdown)


def on_page_content(content: str, **_: object) -> str:
    def as_mathml(found: re.Match[str]) -> str:
        tag, latex = found.groups()
        mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
        mathml = _FUNCTION.sub(r'<mo lspace="0.1em" rspace="0.17em">\1</mo>', mathml)
        return f'<{tag} class="formula">{mathml}</{tag}>'

    return _FORMULA.sub(as_mathml, content)
