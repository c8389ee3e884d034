"""Pictures and pages. Each page is one file that needs no network, and in which users' text stays text."""
