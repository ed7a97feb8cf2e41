"""Reading and writing through the real commands."""

from tests.launch import mf, psvm


def test_a_table_goes_to_predictions_with_its_ids_and_labels(tmp_path):
    rows = [
        f"{n:03d};{n % 2 * 5},{n % 7};{'ab'[n % 3 % 2]};{['-1', '+1'][n % 2]}" for n in range(30)
    ]
    (tmp_path / "t.csv").write_text("Export\nid;size;kind;Class\n" + "\n".join(rows))
    psvm("convert", "t.csv", "t.h5", "--y", "class", cwd=tmp_path, ranks=3)
    psvm("train", "t.h5", "--model", "m.h5", "--id-column", "id", cwd=tmp_path)
    scored = psvm("predict", "m.h5", "t.csv", cwd=tmp_path, ranks=2)
    found = [line.split(",")[:2] for line in scored.stdout.splitlines()]
    assert found == [["id", "predict"], *([row[:3], row[-2:]] for row in rows)]
    assert scored.stderr.count("line 1, above the table: 'Export'") == 1


def test_an_output_inside_an_input_folder_is_refused(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/part.h5").write_text("old")
    for data in ("set", "set/*.h5"):
        assert "is an input" in mf.refusal("convert", data, "set/part.h5", cwd=tmp_path)
    assert (tmp_path / "set/part.h5").read_text() == "old"
