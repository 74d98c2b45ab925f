"""Model files, read and written without holding their weights in memory."""

from optimizer.files.reading import data_file_beside, load
from optimizer.files.skeleton import data_locations
from optimizer.files.writing import replacing, save

__all__ = ["data_file_beside", "data_locations", "load", "replacing", "save"]
