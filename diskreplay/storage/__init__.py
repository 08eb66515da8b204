"""Private: the files of a store, and how they are written, read and recovered. docs/format.md specifies them."""
