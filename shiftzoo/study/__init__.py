"""A comparison: planning its runs, running them, and choosing among them.

Files:
    report.html: The verdict, warnings, charts, every group's score, failed runs, and the commands that train the
        recommended model and repeat the study. It works offline.
    results.csv: Every score, in the columns `algorithm`, `test_domain`, `seed`, `metric`, `value`, `group`, `trial`,
        `epoch` and `selection`
    summary.csv: For each method and metric: `value` and the `difference` from ERM with their intervals, `p`,
        `p_corrected` and `finding`
    results.md, results.tex: The main table. The LaTeX needs no package.
    study.json: The design of the study
    test_labels/: Each held-out domain's labels, groups and units
    histories.parquet: A row for each run of the search: `run`, its `outcome`, its `history` of validation scores, and
        its test `predictions`
    runs/METHOD/SPLIT/trialT_seedS/: A run's folder, for each winner on a fresh seed, or with `--keep_runs all` for
        every run. Its `outcome.json` has the `status`, the `reason` and the `settings` that were drawn. A run that was
        planned in a stack also has `stacked_with` or `alone_because`. A run of the search that failed leaves only this
        file.
    stacks.json, stacks/: Which runs share a stack, and the checkpoints of stacks under way
"""
