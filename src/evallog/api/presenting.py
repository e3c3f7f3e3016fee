"""`report`: an experiment as a page."""

from evallog.api.base import Base


class Presenting(Base):
    pass
