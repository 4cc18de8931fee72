"""From a table to a `Study`: what a server would have counted."""
