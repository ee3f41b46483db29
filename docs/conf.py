"""Sphinx configuration. Nothing here reaches the network."""

import sunkit_fibril

project = "sunkit_fibril"
author = "The sunkit_fibril developers"
copyright = author
release = version = sunkit_fibril.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.mathjax",
    "sphinx.ext.napoleon",
    "sphinx_automodapi.automodapi",
    "sphinx_changelog",
    "sphinx_gallery.gen_gallery",
]
# The files under measured/ are included by measured.rst.
exclude_patterns = ["_build", "measured/*"]
default_role = "obj"

autodoc_typehints = "none"
automodapi_inheritance_diagram = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "sunpy"
html_title = project
html_theme_options = {"goatcounter_analytics_url": False, "rtd_search": False}
ogp_social_cards = {"enable": False}

# An example that raises fails the build.
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "generated/gallery",
    "download_all_examples": False,
    "remove_config_comments": True,
    "within_subsection_order": "FileNameSortKey",
}
