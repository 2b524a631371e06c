"""Tables that users define, in a lab's `projections` folder or in an installed package.

A table's name is its file's, in lower case, and cannot be a built-in table's. A lab's file replaces
a package's of the same name. Files whose names start with `_` or `.` are ignored. A `.sql` file
holds one query. Rows are computed again whenever a command or query needs them. A query that
outgrows memory spills to a private folder under `$TMPDIR`.

In Python, a column of booleans, numbers, text or datetimes gets that type, and any other is JSON.
An event's `payloads` hold only free text. The reader's methods return dicts with the columns of the
table of that name. `model_calls` adds the bytes of `request` and `reply`, and `submissions` adds
`content`. Bytes are None if they were redacted or never logged, or if a request builds on a
redacted one.

`rows` may take a reader too. `pickle` must be able to save the `state` of `update`. It is kept in
the cache, and starts again after a change to the file, its constants of plain data, or a `_*.py`
beside it. It is not used for a bundle, a filter, or a report in HTML or Markdown.
"""
