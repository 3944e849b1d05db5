"""A `cached_property` that takes no lock, as in Python 3.12 and later.

That of 3.11 has one lock for all the instances of a class. Threads then wait for each other's
arithmetic, and for ever if two properties can each need the other.
"""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            known = vars(instance)
            if self.attrname not in known:
                known[self.attrname] = self.func(instance)
            return known[self.attrname]
