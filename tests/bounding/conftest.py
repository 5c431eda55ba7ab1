from tests.bounding.support import hostile  # noqa: F401
