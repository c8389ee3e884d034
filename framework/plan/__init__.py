"""From config to a checked plan, and from a plan and its data to everything a run needs to know."""
