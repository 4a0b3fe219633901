"""A titled table that prints as text and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Table:
    """A title, rows of plain-text cells under a header, and a closing line.

    The last `prose` columns hold sentences. As text they get lines of their own, under their row.
    """

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    footer: str = ""
    prose: int = 0

    def text(self) -> str:
        split = len(self.header) - self.prose
        rows = [self.header[:split], *self.rows] if self.rows else []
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
        if self.footer:
            parts.append(f"<p>{escape(self.footer)}</p>")
        return f"<div>{''.join(parts)}</div>"


def _html_row(tag: str, cells: Sequence[str]) -> str:
    # Jupyter's style sheet aligns cells to the right, which suits numbers but not sentences.
    opening = f'<{tag} style="text-align:left;vertical-align:top">'
    return "<tr>" + "".join(f"{opening}{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
