"""The mathematics that several passes share."""
