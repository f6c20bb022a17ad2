"""`shiftzoo fit`: a study of several models on folds of domains, each refitted on all rows, and their blend."""
