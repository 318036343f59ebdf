"""Rewrites the generated documentation: `python -m docs.generate`."""

import annotationlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import somvoc_dask
from somvoc_dask.storage.schema import format_markdown_table

DOCS_DIRECTORY = Path(__file__).parent
_API_HEADER = """# API reference

`import somvoc_dask as sv`. `python -m docs.generate` writes this page from the docstrings."""
_SECTION_TITLE = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_LIST_SECTIONS = {"Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns"}


def render_pages() -> dict[Path, str]:
    """Return the expected text of each generated file."""
    store_page = DOCS_DIRECTORY / "store.md"
    store_prose = store_page.read_text().partition("| array | dimensions")[0]
    return {
        DOCS_DIRECTORY / "api.md": "\n\n".join([_API_HEADER, *_render_entries()]) + "\n",
        store_page: store_prose + format_markdown_table(),
    }


def _render_entries() -> Iterator[str]:
    members = {name: getattr(somvoc_dask, name) for name in somvoc_dask.__all__}
    for name, member in sorted(members.items(), key=lambda item: inspect.isclass(item[1])):
        # Users get a Run from a function, and never construct one.
        has_signature = name not in ("Run", "SomvocError")
        yield _render_entry("##", f"sv.{name}", member, has_signature)
        for attribute_name, attribute in vars(member).items() if inspect.isclass(member) else ():
            if attribute_name.startswith("_"):
                continue
            is_property = isinstance(attribute, property | cached_property)
            attribute = getattr(member, attribute_name)
            is_own_method = getattr(attribute, "__module__", "").startswith("somvoc_dask")
            if is_property or is_own_method:
                yield _render_entry("###", f"{name}.{attribute_name}", attribute, not is_property)


def _render_entry(heading_marks: str, name: str, member: object, has_signature: bool) -> str:
    if not (docstring := inspect.getdoc(member)):
        raise ValueError(f"{name} has no docstring")
    blocks = [f"{heading_marks} `{name}`"]
    if has_signature:
        call = textwrap.fill(name + _format_signature(member), 100, subsequent_indent="    ")
        blocks.append(f"```python\n{call}\n```")
    summary, *sections = _SECTION_TITLE.split(docstring)
    blocks.append(summary.strip())
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        blocks += [f"**{title}**", _render_section(title, body.strip())]
    return "\n\n".join(blocks)


def _format_signature(function: object) -> str:
    """Return the parameters without annotations, because the docstring gives their types."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _render_section(title: str, body: str) -> str:
    if title not in _LIST_SECTIONS:
        return f"```python\n{body}\n```" if title == "Examples" else body
    items = []
    for entry in re.split(r"\n(?=\S)", body):
        header, _, description = entry.partition("\n")
        name, _, type_text = header.partition(" : ")
        label = f"`{name}` ({type_text})" if type_text else f"`{name}`"
        items.append(f"- {label}: {' '.join(description.split())}".removesuffix(": "))
    return "\n".join(items)


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text)
