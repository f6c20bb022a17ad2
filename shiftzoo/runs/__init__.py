"""What is kept on disk: the files of a run's folder, and which files of a folder shiftzoo wrote.

The files are in format 1. Checkpoints are safetensors files, so loading one runs no code. CSV files are UTF-8 with CRLF
line ends. A name that a spreadsheet would run as a formula, or that starts with an apostrophe, gets an apostrophe
before it.

Files:
    config.json: Every resolved setting. It also has `format`, `versions`, `data_fingerprint`, a table's
        `preprocessing`, and `defaults`, which lists the settings that you did not choose. An adapted run adds
        `adapted`: the run, the input and the seed that it was made from.
    {split}_algo.csv: What the algorithm saw, by training group
    {split}_eval.csv: The scores on the whole split, overall and by cell
    {split}_pred.csv: Each row's prediction at the best epoch
    groups.csv: What the group indices mean
    summary.json: How the run ended, and its scores
    log.txt: The settings, and all that was printed
    found_*.csv, found_*.png: What some algorithms found on the way, as their entries in the catalogue say
    train_rows.csv: With `--monitor_rows`, each training row's `epoch`, `row_id`, `group` and `loss`
    found_hardest.csv: With `--monitor_rows`, each cell's five hardest rows: `group`, `row_id`, the label, `mean_loss`
        and `last_loss`
    best.safetensors: The algorithm's `state_dict` at the best epoch, in which the network's keys start with `model.`.
        Other models store arrays, or LightGBM's text.
    schema.safetensors: What else `predict` needs: the kind of predictor, the shape of the inputs, and the names and
        sizes of the classes and groups
    reference.safetensors: What `evaluate`, `adapt` and `--coverage` need: 51 quantiles or the categories' shares for
        each column and for the predictions, with how far the domains and periods differed in it; up to 20,000 held-out
        predictions with their labels; a 64-bit digest of each row; and for numbers small trees that predict the size
        of an error. It is not written with `--keep_history` or `--save_best false`.
    history.safetensors: With `--keep_history`, every evaluation's validation scores and test predictions
    epoch_N.safetensors: With `--save_step`, the `state_dict` at that epoch
    last.safetensors, previous.safetensors: All that resuming needs. The second is removed when the run completes.
    .shiftzoo-files: The record of the files that shiftzoo wrote
"""
