"""From a table to a `Study`: what the live service would have counted."""
