"""The console's jobs, done in Chromium. The tests share a gallery, and each has people of its own."""
