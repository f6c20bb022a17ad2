"""Running an algorithm file that was written for WILDS, unedited.

`loading` gives such a file the modules that it imports. Its class, the guest, derives from the stand-ins in `bases`,
and a `Hosted` algorithm drives it. Nothing outside this folder knows of WILDS's conventions.

What such a file gets:
    WILDS's modules: Ours stand in for `algorithms.single_model_algorithm`, `models.initializer`, `optimizer`,
        `scheduler`, `losses` and `wilds.common`. Changes that the user made to those files do not count.
    `utils` and other files: The user's own, from beside the plugin or from above a folder called `algorithms`
    Arguments of the constructor: `config`, `d_out`, `model`, `grouper`, `loss`, `metric`, `n_train_steps`,
        `is_group_in_train`, `n_domains` and `group_ids_to_domains`
    `config.NAME`: A flag that WILDS has, or else `--hparams NAME=VALUE`
    `assert config.train_loader == "group"`: That loader by default, on the domains
    Steps of its own: As in WILDS, no clipping or schedule but what it applies, and summed gradients
    A new `self.optimizer` during training: The schedule, which WILDS would leave with the old one

If a built-in algorithm has the class's name, `--algorithm` means the file's, and the logs call it `IRM_plugin` or the
like.
"""
