"""Filters, splits, verification, import and export.

- `filtering`: `rulings` judges the crops, and `applying` rewrites the manifests.
- `splitting`: `regrouping` finds the scenes, and `split_lists` reads a user's lists.
- `verifying`: `row_faults`, `file_faults` and `leaks`.
- `importing`: `layouts` and `matching` find the files; `checking`, `headers` and `levels` judge them;
  `official_splits` and `sidecars` add what the download says; `linking` writes the manifests.
- `exporting`: `publishing` picks the facts, `formats` writes them, and `card` describes them.
"""
