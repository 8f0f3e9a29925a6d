"""Datasets in object storage or on a web server, and the local cache of their files."""
