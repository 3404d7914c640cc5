"""A sweep for each table and figure of the two papers. `PUBLISHED` holds figures quoted from them."""
