"""Studies: a grid of jobs from a YAML file, whose results are kept in a folder."""
