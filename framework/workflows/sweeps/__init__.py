"""Many runs at once: grids, searches, and what their results say."""
