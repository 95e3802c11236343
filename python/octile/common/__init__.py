"""What does not depend on a framework."""

from octile.common import recipe

__all__ = ["recipe"]
