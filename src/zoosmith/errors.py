"""The base of our exceptions. It is here because the optimizer and infra/ do not import each other."""


class ZoosmithError(Exception):
    """Any error that zoosmith raises on purpose. The message is one line for the user."""
