"""Model files, read and written without holding their weights in memory."""

from optimizer.files.reading import data_file_beside, load
from optimizer.files.skeleton import data_locations
from optimizer.files.writing import is_our_data_file, replacing, save

__all__ = ["data_file_beside", "data_locations", "is_our_data_file", "load", "replacing", "save"]
