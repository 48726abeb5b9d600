"""The reading room: a worklist, exam pages, reviews and their JSON API."""
