"""The revisions. This file lets the import contracts see them."""
