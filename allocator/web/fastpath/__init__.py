"""The routes that sites call for each visitor, served ahead of Litestar."""
