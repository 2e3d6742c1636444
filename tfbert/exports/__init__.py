"""Writes a model in the formats that other tools open.

Each choice of --format is a module here, whose `write` fills a folder from a `Contents`.
"""
