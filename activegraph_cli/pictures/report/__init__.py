"""A run as one HTML page: `contents` gathers the data, and `page` joins it with the files in `assets`."""
