"""A titled table that prints as text and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class SummaryTable:
    """A title, rows of plain-text cells under a header, and a footer of one or more lines.

    Attributes:
        num_sentence_columns: How many of the last columns hold whole sentences. In text, each of their cells
            gets a line of its own below its row.
    """

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    footer: str = ""
    num_sentence_columns: int = 0

    def text(self) -> str:
        """The table as aligned plain text. Without rows, the header is left out."""
        lines = [self.title]
        if self.rows:
            num_aligned = len(self.header) - self.num_sentence_columns
            rows = [[*map(escape_unprintable, row)] for row in [self.header[:num_aligned], *self.rows]]
            widths = [max(len(row[column]) for row in rows) for column in range(num_aligned)]
            for row in rows:
                lines.append("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
                lines += [f"      {self.header[i]}: {row[i]}" for i in range(num_aligned, len(row))]
        return "\n".join(filter(None, [*lines, self.footer]))

    def html(self) -> str:
        """The table as an HTML fragment, with all its text escaped."""
        parts = [f"<p><strong>{escape(self.title)}</strong></p>"]
        if self.rows:
            body = "".join(_html_row("td", row) for row in self.rows)
            parts.append(f"<table><thead>{_html_row('th', self.header)}</thead><tbody>{body}</tbody></table>")
        parts += [f"<p>{escape(line)}</p>" for line in self.footer.splitlines()]
        return f"<div>{''.join(parts)}</div>"


def _html_row(tag: str, cells: Sequence[str]) -> str:
    # Jupyter's style sheet aligns cells to the right, which suits numbers but not sentences.
    opening_tag = f'<{tag} style="text-align:left;vertical-align:top">'
    texts = [escape(escape_unprintable(cell)) for cell in cells]
    return "<tr>" + "".join(f"{opening_tag}{text}</{tag}>" for text in texts) + "</tr>"


def escape_unprintable(text: str) -> str:
    """The text with its unprintable characters written as escape sequences.

    The name of a file or of a loss term may contain line breaks, terminal escapes or undecodable bytes.
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
