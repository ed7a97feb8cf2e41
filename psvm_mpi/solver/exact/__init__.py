"""Block coordinate descent on the exact kernel."""
