"""The git store, mirrors, and getting and applying patches."""
