"""Reading workbooks, and adding columns to the user's own."""

import datetime
import re
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from openpyxl.comments import Comment
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.table import Table

from tests import processes
from tfbert.data.tables import read_table
from tfbert.data.tables.new_columns import NewColumns, write_with_new_columns
from tfbert.runtime.errors import TfbertError

HEADER = ["text", "label"]
SHEET = "xl/worksheets/sheet1.xml"


def make_book(rows):
    book = openpyxl.Workbook()
    book.active.title = "Data"
    for row in rows:
        book.active.append(row)
    return book


def read(name):
    table = read_table(name, HEADER)
    return list(zip(table.column("text"), table.column("label"), strict=True))


def read_part(name, part):
    with zipfile.ZipFile(name) as archive:
        return archive.read(part).decode()


def edit_part(name, part, edit):
    with zipfile.ZipFile(name) as archive:
        parts = {each: archive.read(each) for each in archive.namelist()}
    parts[part] = edit(parts.get(part, b"").decode()).encode()
    with zipfile.ZipFile(name, "w") as archive:
        for each, content in parts.items():
            archive.writestr(each, content)


def add_column(top=(), data="t.xlsx", output="o.xlsx"):
    """Adds a column `new` that repeats each row's old number, and moves some rows to the top."""
    table = read_table(data, HEADER)
    order = [*top, *(place for place, _ in table.rows() if place not in top)]
    new = NewColumns({"new": pa.string()}, [(place, [f"={place}"]) for place in order], top)
    write_with_new_columns(Path(output), table, new, count=len(order))


@pytest.mark.parametrize("far_cell", [None, "ZZ5000"])
def test_escapes_merged_labels_and_errors(far_cell):
    rows = [["tea_x000D_\njam", "a"], ["_x005F_x000D_"], [], ["soup", 5], ["bread", "#N/A"]]
    book = make_book([["A title"], HEADER, *rows])
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B5")
    if far_cell:
        book.active[far_cell] = "stray"
    book.save("t.xlsx")
    expected = [("tea\r\njam", "a"), ("_x000D_", "a"), ("soup", "5"), ("bread", "")]
    assert read("t.xlsx") == expected + ([("", "")] if far_cell else [])


def test_a_far_cell_on_any_sheet_takes_little_memory():
    book = make_book([HEADER, ["tea", "a"]])
    book.active["XFD5000"] = "stray"
    notes = book.create_sheet("Notes")
    notes["A1"] = notes["XFD1048576"] = "stray"
    book.save("t.xlsx")
    program = """
        import resource
        from tfbert.data.tables import read_table
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(read_table("t.xlsx", ["text"]).column("text"))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 300_000)
    """
    assert processes.python(program) == "['tea', '']\nTrue\n"


def make_ods_row(*cells):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    return f"<table:table-row>{''.join(map(cell.format, cells))}</table:table-row>"


def save_ods(*rows):
    sheet = f'<table:table table:name="Data">{"".join(rows)}</table:table>'
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{sheet}</office:spreadsheet>")


def test_an_opendocument_sheet_with_a_merged_label(capsys):
    merged = make_ods_row("thé", "a").replace(
        "><text:p>a", ' table:number-rows-spanned="2"><text:p>a'
    )
    save_ods(make_ods_row(*HEADER), merged, make_ods_row("jam"))
    add_column(data="t.ods")
    assert read("t.ods") == read("o.xlsx") == [("thé", "a"), ("jam", "a")]
    assert "without its formats and the workbook's 0 other sheets" in capsys.readouterr().out


def test_a_far_cell_in_an_opendocument_sheet_is_named():
    gap = '<table:table-row table:number-rows-repeated="999998"/>'
    save_ods(make_ods_row(*HEADER), gap, make_ods_row(*"abc"))
    with pytest.raises(TfbertError, match="'Data' reaches to row 1,000,000 and column 3"):
        read("t.ods")


def test_an_old_excel_workbook():
    book = pytest.importorskip("xlwt").Workbook()
    sheet = book.add_sheet("Data")
    for number, text in enumerate(["text", "thé", "jam"]):
        sheet.write(number, 0, text)
    sheet.write(0, 1, "label")
    sheet.write_merge(1, 2, 1, 1, 5)
    book.save("t.xls")
    assert read("t.xls") == [("thé", "5"), ("jam", "5")]


@pytest.fixture
def rich_book():
    day = datetime.datetime(2024, 3, 1)
    rows = [[f"tea {n}", "a", n, f"=C{n}*2", "#DIV/0!", day] for n in (2, 3, 4, 5)]
    book = make_book([[*HEADER, "zip", "twice", "error", "day"], *rows])
    sheet = book.active
    sheet["C4"].number_format = "00000"
    sheet["A4"].hyperlink = "https://example.com/4"
    sheet["A4"].comment = Comment("on four", "Ann")
    sheet.add_table(Table(displayName="Teas", ref="A1:F5"))
    book.create_sheet("Guide").append(["How to label"])
    book.create_sheet("Totals").append(["=SUM(Data!C2:C5)", "=Data!$C$4", "=C4"])
    book.save("t.xlsx")

    def add_values(xml):
        """Stores each formula's value, as Excel does."""
        return re.sub(r"(C(\d)\*2</f>)<v ?/>", lambda m: f"{m[1]}<v>{2 * int(m[2])}</v>", xml)

    edit_part("t.xlsx", SHEET, add_values)


def test_all_that_belongs_to_a_row_follows_it(rich_book, capsys):
    add_column(top=[4])
    book = openpyxl.load_workbook("o.xlsx")
    sheet = book["Data"]
    day = datetime.datetime(2024, 3, 1)
    assert [cell.value for cell in sheet[2]] == ["tea 4", "a", 4, "=C2*2", "#DIV/0!", day, "=4"]
    assert [cell.data_type for cell in sheet[2]] == list("ssnfeds")
    assert sheet["C2"].number_format == "00000"
    assert sheet["A2"].hyperlink.target == "https://example.com/4"
    assert sheet["A2"].comment.text == "on four"
    assert sheet["A4"].hyperlink is sheet["A4"].comment is None
    assert ":Row>1<" in read_part("o.xlsx", "xl/drawings/commentsDrawing1.vml")
    assert pd.read_excel("o.xlsx", engine="openpyxl")["twice"].tolist() == [8, 4, 6, 10]

    table = sheet.tables["Teas"]
    assert (table.ref, table.autoFilter.ref, table.column_names[-1]) == ("A1:G5", "A1:G5", "new")
    assert [cell.value for cell in book["Totals"][1]] == ["=SUM(Data!C2:C5)", "=Data!$C$2", "=C4"]
    guide = "xl/worksheets/sheet2.xml"
    assert read_part("o.xlsx", guide) == read_part("t.xlsx", guide)
    assert not capsys.readouterr().out


def test_an_error_cell_is_written_to_csv_as_the_sheet_shows_it(rich_book):
    add_column(output="o.csv")
    assert set(pd.read_csv("o.csv")["error"]) == {"#DIV/0!"}


def test_what_cannot_follow_its_row_is_counted(capsys):
    book = make_book([[*HEADER, "sum"], ["tea", "a"], ["jam", None, "=SUM(D2:D3)"], ["soup"]])
    book.active.merge_cells("B2:B4")
    book.active.add_data_validation(DataValidation(type="list", formula1='"a,b"', sqref="A2"))
    book.save("t.xlsx")
    edit_part("t.xlsx", SHEET, lambda xml: re.sub("<v ?/>", "<v>7</v>", xml))
    add_column(top=[4])
    assert read("o.xlsx") == [("soup", "a"), ("tea", "a"), ("jam", "a")]
    assert openpyxl.load_workbook("o.xlsx").active["C4"].value == 7
    printed = capsys.readouterr().out
    assert "1 cell lost a formula" in printed
    assert "1 cell had been merged across rows" in printed
    assert "1 validation rule stayed in place" in printed


@pytest.mark.parametrize("value", ["<v/>", "<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_without_a_saved_value_is_kept(value, capsys):
    book = make_book([HEADER, ["tea", "a"], ["jam", "b", "=D3/SUM(D2:D3)"], ["soup", "a"]])
    book.create_sheet("Totals").append(["=SUM(Data!D2:D3)"])
    book.save("t.xlsx")
    edit_part("t.xlsx", SHEET, lambda xml: re.sub("<v ?/>", value, xml))
    add_column(top=[4])
    written = openpyxl.load_workbook("o.xlsx")
    assert written["Data"]["C4"].value == "=D4/SUM(D2:D3)"
    assert written["Totals"]["A1"].value == "=SUM(Data!D2:D3)"
    printed = capsys.readouterr().out
    assert "2 cells kept a formula that has no saved value" in printed
    assert "kept its value" not in printed


def test_formulas_that_csv_gets_no_value_for_are_counted(capsys):
    make_book([[*HEADER, "length"], ["tea", "a", "=LEN(A2)"]]).save("t.xlsx")
    add_column(output="o.csv")
    assert "an empty cell for 1 formula without a saved value" in "".join(capsys.readouterr())


def save_numbers(name, cells):
    """Saves a table whose third column has these numbers, each with its format."""
    if name.endswith(".xlsx"):
        book = make_book([[*HEADER, "when"]])
        for row, (number, number_format) in enumerate(cells, 2):
            book.active.append(["tea", "a", number])
            book.active.cell(row, 3).number_format = number_format
    else:
        xlwt = pytest.importorskip("xlwt")
        book = xlwt.Workbook()
        sheet = book.add_sheet("Data")
        for column, heading in enumerate([*HEADER, "when"]):
            sheet.write(0, column, heading)
        for row, (number, number_format) in enumerate(cells, 1):
            sheet.write(row, 2, number, xlwt.easyxf(num_format_str=number_format))
    book.save(name)


def read_numbers(name):
    return list(read_table(name, HEADER).cells("when", "--by").values())


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls"])
def test_dates_before_1900(name):
    day = "yyyy-mm-dd"
    save_numbers(name, [(-18109, day), (-0.75, day), (45352, day), (0.5, "h:mm"), (-3, "0")])
    assert read_numbers(name) == [
        datetime.datetime(1850, 6, 1),
        datetime.datetime(1899, 12, 29, 6),
        datetime.datetime(2024, 3, 1),
        datetime.time(12),
        -3,
    ]


@pytest.mark.parametrize("cell", [(10**12, "[h]:mm"), (-(10**12), "yyyy-mm-dd")])
def test_a_number_too_large_for_its_time_format_stays_a_number(cell, capfd):
    save_numbers("t.xlsx", [cell, (45352, "yyyy-mm-dd")])
    assert read_numbers("t.xlsx") == [cell[0], datetime.datetime(2024, 3, 1)]
    assert not capfd.readouterr().err
    save_numbers("t.xls", [cell])
    with pytest.raises(TfbertError, match="'Data' has a number that is formatted as a date"):
        read_numbers("t.xls")


def test_shared_formulas_and_namespace_prefixes_as_excel_writes_them():
    make_book([[*HEADER, "n"], ["tea", "a", "=FIRST"], ["jam", "b", "=NEXT"]]).save("t.xlsx")

    def as_excel(xml):
        xml = xml.replace("<f>FIRST</f>", '<f t="shared" ref="C2:C3" si="0">LEN(A2)+$Z$1</f>')
        xml = xml.replace("<f>NEXT</f>", '<f t="shared" si="0"/>')
        return xml.replace("<worksheet ", '<worksheet xmlns:xr="urn:xr" ')

    edit_part("t.xlsx", SHEET, as_excel)
    add_column(top=[3])
    rows = list(openpyxl.load_workbook("o.xlsx").active.values)
    assert rows[1:] == [("jam", "b", "=LEN(A2)+$Z$1", "=3"), ("tea", "a", "=LEN(A3)+$Z$1", "=2")]
    assert 'xmlns:xr="urn:xr"' in read_part("o.xlsx", SHEET)


def test_new_columns_overwrite_no_cell_and_take_over_no_name():
    make_book([[*HEADER, "new"], ["tea", "a", "mine", "spilled"]]).save("t.xlsx")
    add_column()
    assert list(openpyxl.load_workbook("o.xlsx").active.values) == [
        (*HEADER, "input_new", None, "new"),
        ("tea", "a", "mine", "spilled", "=2"),
    ]


def test_macros_stay_only_in_a_file_that_may_hold_them(capsys):
    make_book([HEADER, ["tea", "a"]]).save("t.xlsm")
    macros = '<Relationship Id="m" Type="urn:x/vbaProject" Target="vbaProject.bin"/></Rel'
    edit_part("t.xlsm", "xl/vbaProject.bin", lambda _: "macros")
    edit_part("t.xlsm", "xl/_rels/workbook.xml.rels", lambda xml: xml.replace("</Rel", macros))
    add_column(data="t.xlsm", output="o.xlsm")
    assert read_part("o.xlsm", "xl/vbaProject.bin") == "macros"
    add_column(data="t.xlsm")
    assert "vbaProject" not in read_part("o.xlsx", "xl/_rels/workbook.xml.rels")
    assert read("o.xlsx") == [("tea", "a")]
    assert "o.xlsx lacks the workbook's macros" in capsys.readouterr().out
