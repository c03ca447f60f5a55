"""Builds the text of TSV and CSV files for tests."""

EXPECTED_PAIRS = [("Hi", "Salut"), ("Yes, sir.", "Oui, monsieur."), ("A coffee", "Un café")]


def format_table(row, header="", sentence_pairs=EXPECTED_PAIRS):
    """Return `header` and the template `row` formatted with each pair and its index, `{n}`."""
    rows = (row.format(en=en, fr=fr, n=index) for index, (en, fr) in enumerate(sentence_pairs))
    return header + "".join(f"{line}\n" for line in rows)
