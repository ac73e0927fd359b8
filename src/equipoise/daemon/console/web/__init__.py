"""What every page shares: routing, sessions, forms, paging, charts and rendering."""
