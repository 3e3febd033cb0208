"""An allocation's history as tables, a picture, a page and JSON."""
