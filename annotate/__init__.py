"""The annotation and review pages, shipped as `ispw_tools.web.pages`."""
