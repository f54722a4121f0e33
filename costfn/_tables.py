"""One table, as aligned text or as HTML."""

from html import escape


def as_text(rows: list[list[str]], notes: list[str], left: int) -> str:
    """The first row is the heading, and the first `left` columns are words."""
    rows = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(
            cell.ljust(width) if k < left else cell.rjust(width)
            for k, (cell, width) in enumerate(zip(row, widths))
        )
        for row in rows
    ]
    return "\n".join(lines + notes)


def as_html(rows: list[list[str]], notes: list[str]) -> str:
    def line(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    remarks = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>{remarks}"
