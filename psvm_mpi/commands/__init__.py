"""What each command does. All handlers are collective."""
