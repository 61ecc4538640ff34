"""`erase`: takes an entity out of all that RippleKG keeps."""
