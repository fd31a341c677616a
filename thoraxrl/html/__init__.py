"""report.html: one self-contained page for each run and each search."""
