"""Pictures and video up to their headers: where the bytes come from, and what the files are."""
