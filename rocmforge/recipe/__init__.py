"""Reading and checking recipes and patch stacks."""
