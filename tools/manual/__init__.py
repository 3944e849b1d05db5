"""What MkDocs needs beyond the pages under docs/: the generated reference, and formulas."""
