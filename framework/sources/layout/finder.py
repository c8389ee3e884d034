from framework.sources.layout.files_by_stem import FilesByStem as Finder

__all__ = ["Finder"]
