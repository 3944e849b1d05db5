"""The parts of an example that share one model and one calibration, such as pixels."""

from typing import NamedTuple, final


@final
class Sites(NamedTuple):
    """The words for an example, for one of its sites, and for any one example."""

    example: str
    site: str
    one: str


PIXELS = Sites("image", "pixel", "an image")
TOKENS = Sites("text", "token", "a text")
FIELDS = Sites("field", "site", "a field")
NODES = Sites("field", "node", "a field")
SITES = {sites.site: sites for sites in (PIXELS, TOKENS, FIELDS, NODES)}
