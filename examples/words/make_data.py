"""Writes Python's own help topics as plain text, a paragraph to a line. They are under the PSF licence."""

from pathlib import Path
from pydoc_data.topics import topics

paragraphs = {" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n")}
(folder := Path(__file__).parent / "data").mkdir(exist_ok=True)
(folder / "topics.txt").write_text("\n".join(sorted(paragraphs)), encoding="utf-8")
