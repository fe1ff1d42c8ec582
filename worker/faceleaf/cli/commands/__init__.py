"""One module a command, named after it, with the command in `command`."""
