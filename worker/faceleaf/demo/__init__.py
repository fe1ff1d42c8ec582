"""`faceleaf demo`: the whole job on private servers, measured."""
