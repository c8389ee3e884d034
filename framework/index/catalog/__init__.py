"""The cached table of every record's whereabouts and raw labels."""
