"""The module that shims start. Their scripts on users' disks hold its name, so it never moves."""
