"""Units of work whose results are kept, so that none is done twice."""
