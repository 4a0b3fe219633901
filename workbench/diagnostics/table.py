"""A titled table that prints as text and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Table:
    """A title, rows of plain-text cells under a header, and closing lines.

    The last `prose` columns hold sentences. As text they get lines of their own, under their row.
    """

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    footer: str = ""
    prose: int = 0

    def text(self) -> str:
        split = len(self.header) - self.prose
        rows = [[*map(printable, row)] for row in [self.header[:split], *self.rows]] if self.rows else []
        widths = [max((len(row[column]) for row in rows), default=0) for column in range(split)]
        lines = [self.title]
        for row in rows:
            lines.append("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
            lines += [f"      {self.header[column]}: {row[column]}" for column in range(split, len(row))]
        return "\n".join(filter(None, [*lines, self.footer]))

    def html(self) -> str:
        parts = [f"<p><strong>{escape(self.title)}</strong></p>"]
        if self.rows:
            body = "".join(_html_row("td", row) for row in self.rows)
            parts.append(f"<table><thead>{_html_row('th', self.header)}</thead><tbody>{body}</tbody></table>")
        parts += [f"<p>{escape(line)}</p>" for line in self.footer.splitlines()]
        return f"<div>{''.join(parts)}</div>"


def _html_row(tag: str, cells: Sequence[str]) -> str:
    # Jupyter's style sheet aligns cells to the right, which suits numbers but not sentences.
    opening = f'<{tag} style="text-align:left;vertical-align:top">'
    return "<tr>" + "".join(f"{opening}{escape(printable(cell))}</{tag}>" for cell in cells) + "</tr>"


def printable(text: str) -> str:
    """A file's or a term's name may hold line breaks, terminal escapes, or bytes that are not Unicode."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
