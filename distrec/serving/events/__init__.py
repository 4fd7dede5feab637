"""Where a server keeps live events until a published version has absorbed them."""
