"""What an allocation tells whoever listens. One that nobody listens to has no sink, and pays a test for None."""

from mypy_extensions import mypyc_attr


@mypyc_attr(allow_interpreted_subclasses=True)
class Events:
    """A sink that ignores everything."""
