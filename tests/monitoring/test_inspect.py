"""`shiftzoo inspect`."""

from helpers import patient_rows, write_patients
from shiftzoo.cli.main import main


def test_inspect_shows_columns_groups_and_the_shift(capsys):
    older = [row | {"age": float(row["age"]) + 60 * (row["site"] == "D")} for row in patient_rows()]
    write_patients("t.csv", older)
    assert main(["inspect", "t.csv", "--target", "ILL", "--domain", "site", "--test_domains", "d"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "ward | 2 categories: east, west" in lines
    assert "site = D | 0 | 0 | 0 | 60" in lines
    assert "site = D | 1.00 | age" in lines
