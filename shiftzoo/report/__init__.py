"""Everything that people read: verdicts, tables, charts and pages, made from what the commands found."""
