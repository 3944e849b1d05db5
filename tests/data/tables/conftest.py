import pytest

from errorbar.data.tables import Columns, infer_schema, read_table


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes exactly as given, and return the path."""

    def save(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def learn(saved):
    """Infer the schema and the values of a file's text, a path or a DataFrame."""

    def run(source, *, expect=(), **overrides):
        columns = Columns(**overrides)
        source = saved(source) if isinstance(source, str | bytes) else source
        return infer_schema(read_table(source, columns, expect=expect), columns, exclude=())

    return run


@pytest.fixture
def later(saved):
    """Read a later file's text, or a DataFrame, with a schema."""

    def run(schema, source, **overrides):
        columns = Columns(**overrides)
        source = saved(source, "later.csv") if isinstance(source, str) else source
        return schema.read(read_table(source, columns), columns)

    return run
