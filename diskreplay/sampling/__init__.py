"""Private: which ids are drawn, and which steps go with them. Nothing here opens a file."""
