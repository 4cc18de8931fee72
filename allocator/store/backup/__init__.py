"""The backup file, and copying a store to and from it."""
