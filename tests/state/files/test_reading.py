"""Reading files: ordinary variants give the text of a clean file, and the rest are named."""

import asyncio
import csv
import io
import random
import unicodedata
from datetime import date

import pytest
from support.files import SCAN, docx, pdf, png, run, xlsx

from interlock.state.base.errors import InvalidError, TooManyError
from interlock.state.files import converters, limits, reading
from interlock.state.files.formats import format_of
from interlock.state.files.reading import FileReader, FileText

PROSE = "# Rückgabe\n\nRenée’s café refunds 12 € within 30 days.\n\n- Søren\n- João\n"  # noqa: RUF001
ROWS = [
    ["name", "city", "postcode", "note"],
    ["Renée", "Orléans", "02134", "12,50 €; paid"],
    ["Müller", "Köln", "50667", 'the "big" one'],
    ["Peña", "NA", "", "a | b"],
]
TABLE = """| name | city | postcode | note |
| --- | --- | --- | --- |
| Renée | Orléans | 02134 | 12,50 €; paid |
| Müller | Köln | 50667 | the "big" one |
| Peña | NA |  | a \\| b |"""
SAVED_AS = {
    "utf-8": str.encode,
    "with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "windows-1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "accents apart": lambda text: unicodedata.normalize("NFD", text).encode(),
}


def read(name, data):
    return asyncio.run(FileReader().read(name, data, format_of(name)))


@pytest.fixture
def in_this_process(monkeypatch):
    """Starting a converter for each of many variants would take most of the time."""

    def convert(data, file_format):
        result = converters._convert(file_format, data)
        if "cause" in result:
            raise limits.UnreadableError(result["cause"])
        return FileText(reading.text.normalized(result["text"]), result["notes"])

    monkeypatch.setattr(reading, "_convert_in_own_process", convert)


def as_csv(rows, **dialect):
    written = io.StringIO()
    csv.writer(written, lineterminator="\n", **dialect).writerows(rows)
    return written.getvalue()


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_every_encoding_and_line_end_gives_the_same_text(save):
    assert read("a.md", save(PROSE)).text == read("A.TXT", save(PROSE)).text == PROSE
    assert read("a.csv", save(as_csv(ROWS))).text == TABLE
    page = "<title>x</title><body>\n<h1>Rückgabe</h1>\n<script>no()</script><p>12 € &eacute;\n"
    assert read("a.html", save(page)).text == "# Rückgabe\n\n12 € é"


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    ("declared", "encoding", "words"),
    [("windows-1251", "cp1251", "Возврат"), ("ISO-8859-1", "cp1252", "12 € für Zoë")],
)
def test_a_page_is_read_in_the_encoding_that_it_declares(declared, encoding, words):
    page = f'<meta charset="{declared}"><body><p>{words}'
    assert read("a.html", page.encode(encoding)).text == words


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Zamówienie można zwrócić w ciągu trzydziestu dni od dnia dostawy."),
        ("cp1250", "Zboží můžete vrátit do třiceti dnů od doručení."),
        ("cp1254", "Siparişinizi teslimattan sonra otuz gün içinde değiştirebilirsiniz."),
    ],
)
def test_prose_in_a_code_page_like_windows_1252_is_refused(encoding, words):
    with pytest.raises(InvalidError, match="save it as UTF-8"):
        read("a.txt", words.encode(encoding))


@pytest.mark.parametrize(
    "names",
    [
        *("Ivana Kovačić,Marko Babić", "Małgorzata Nowak", "Jiří Novák", "Ana Mureşan"),
        *("Szőke Győző,Tóth Ernő", "Szűcs Éva", "PAWEŁ MŁOTEK", "Lucie Němec"),
    ],
)
def test_a_list_of_names_in_windows_1250_is_refused(names):
    people = [*names.split(","), *["Eva Horvat", "Jan Kos", "Adam Lis"] * 5]
    rows = (f"{name};user{number}@example.com;Sales" for number, name in enumerate(people))
    with pytest.raises(InvalidError, match="save it as UTF-8"):
        read("a.csv", "\n".join(["name;email;department", *rows]).encode("cp1250"))


def test_a_refusal_names_the_letter_in_doubt():
    with pytest.raises(InvalidError, match="õ in Windows-1252 may be ő in Windows-1250; save it"):
        read("a.txt", "Szőke Győző\r\nTóth Ernő".encode("cp1250"))


@pytest.mark.parametrize(
    "line", ["Kettle;£12", "Crème brûlée", "Søren Kjær, København", "João Simões", "20 m², ½ price"]
)
def test_western_letters_that_windows_1250_lacks_are_read(line):
    assert reading.text.decode(f"name;note\n{line}".encode("cp1252")) == f"name;note\n{line}"


def test_a_log_with_colours_is_text():
    assert read("a.txt", b"\x1b[31mfailed\x1b[0m\n").text == "\x1b[31mfailed\x1b[0m\n"


def test_short_western_texts_are_never_misread():
    words = "Renée José Zoë Köln Straße Søren Åsa João €12 £3 20°C “so” Œuvre ½ ¿Qué? order 12"
    words += " m³ Smith¹ nº 1ª Muñoz cœur Bjørn Sìne Mariæ Niccolò Simões Þórður Hélène"
    chance = random.Random(1)
    refused = 0
    for _ in range(200):
        picked = chance.choices(words.split(), k=3 * chance.choice([1, 2, 10]))
        line = f"name;city;note\n{';'.join(picked)}\n"
        assert reading.text.decode(line.encode()) == line
        try:
            assert reading.text.decode(line.encode("cp1252")) == line
        except limits.UnreadableError:
            refused += 1
    assert refused < 20  # some, such as Niccolò alone, are as good in Windows-1250


@pytest.mark.parametrize(
    "text",
    [
        *(as_csv(ROWS, delimiter=separator) for separator in ";\t|"),
        as_csv(ROWS, quoting=csv.QUOTE_ALL),
        "sep=;\n" + as_csv(ROWS, delimiter=";"),
        as_csv(ROWS).rstrip(),
        as_csv([[], ROWS[0], [""] * 4, *ROWS[1:], [], [""] * 4]),
        as_csv([["", *row, "", ""] for row in ROWS]),
        as_csv([[f" {cell} " for cell in row] for row in ROWS]),
    ],
)
def test_every_way_to_save_a_table_gives_the_same_text(text):
    assert read("a.csv", text.encode()).text == TABLE


def test_a_title_stays_above_its_table_and_a_decimal_comma_in_its_cell():
    text = "Prices, 2026;\n\nitem;price\ntea;1,50\ncake;2,75\n"
    table = "| item | price |\n| --- | --- |\n| tea | 1,50 |\n| cake | 2,75 |"
    assert read("a.csv", text.encode()).text == f"Prices, 2026\n\n{table}"


def add_hidden_sheet(sheet):
    hidden = sheet.parent.create_sheet("Margins")
    hidden["A1"] = "secret"
    hidden.sheet_state = "hidden"


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    "change",
    [
        lambda sheet: None,
        lambda sheet: sheet.move_range("A1:D4", rows=3, cols=2),
        lambda sheet: sheet.insert_rows(3),
        lambda sheet: sheet.parent.create_sheet("Empty", 0),
        lambda sheet: setattr(sheet["Z900"], "number_format", "0.00"),
        lambda sheet: setattr(sheet.cell(2, 3, 2134), "number_format", "00000"),
        add_hidden_sheet,
    ],
)
def test_every_layout_of_a_workbook_gives_the_same_text(change):
    assert read("a.xlsx", xlsx(ROWS, change)).text == f"## Prices\n\n{TABLE}"


@pytest.mark.usefixtures("in_this_process")
def test_a_workbooks_values_keep_their_meaning():
    cells = [7, 0.1 + 0.2, (0.19, "0%"), (12.5, "#,##0.00 [$€-407]"), date(2026, 2, 1), True, "=A1"]
    shown = "| 7 | 0.3 | 19% | 12.5 € | 2026-02-01 | TRUE | =A1 |"
    assert read("a.xlsx", xlsx([cells])).text.splitlines()[2] == shown


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    "paragraph",
    [
        "Renée has 30 days.",
        unicodedata.normalize("NFD", "Renée has 30 days."),
        [run("Ren"), '<w:proofErr w:type="spellEnd"/>', run("ée has 3"), run("0 days.")],
        [
            run("Renée has "),
            "<w:del><w:r><w:delText>14</w:delText></w:r></w:del>",
            f"<w:ins>{run('30')}</w:ins>",
            run(" days."),
        ],
    ],
)
def test_a_word_file_gives_its_text_with_tracked_changes_accepted(paragraph):
    assert read("a.docx", docx("Returns", "", paragraph)).text == "# Returns\n\nRenée has 30 days."


@pytest.mark.usefixtures("in_this_process")
def test_a_pdf_gives_its_pages_by_number_and_names_those_that_are_pictures():
    pages = ("Renée has 30 days.\nIt costs 12 €.", "", "Keep the receipt.")
    clean = "## Page 1\n\nRenée has 30 days.\nIt costs 12 €.\n\n## Page 3\n\nKeep the receipt."
    for data in (pdf(*pages), pdf(*pages, compressed=True), b"\n" + pdf(*pages) + b"\0\r\n"):
        assert read("a.pdf", data) == FileText(clean, [])
    notes = read("a.pdf", pdf(*pages, SCAN)).notes
    assert notes == ["These pages are pictures, and were not read: 4."]


OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500)
REFUSALS = {
    "scan.pdf": (lambda: pdf(SCAN, SCAN), "is scanned"),
    "locked.pdf": (lambda: pdf("Hello", encrypted=True), "is encrypted"),
    "cut.pdf": (lambda: pdf("Hello")[:60], "is damaged"),
    "blank.pdf": (lambda: pdf(""), "holds no text"),
    "long.pdf": (lambda: pdf(*[""] * 1001), "has more than 1,000 pages"),
    "locked.docx": (lambda: OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"), "is encrypted"),
    "old.xlsx": (lambda: OLD_OFFICE, "is in the format of Office 2003"),
    "cut.docx": (lambda: docx("Hello")[:80], "is damaged"),
    "word.xlsx": (lambda: docx("Hello"), "is damaged, or is no XLSX file"),
    "packed.docx": (lambda: docx("Hi", members={"x": bytes(50_000_001)}), "unpacks to more than"),
    "long.csv": (lambda: b"a,b\n" * 20_001, "has more than 20,000 rows"),
    "open.csv": (lambda: b'a,b\n1,"2\n3,4\n', "has a quote in row 2"),
    "long.txt": (lambda: b"a" * 1_000_001, "holds more than 1,000,000 characters"),
    "large.txt": (lambda: b"a" * 10_000_001, "is larger than 10,000,000 bytes"),
    "empty.md": (lambda: b"", "is empty"),
    "picture.txt": (png, "is not text"),
    "russian.csv": (lambda: "Имя,Город\nИван,Москва\n".encode("cp1251"), "is not text in UTF-8"),  # noqa: RUF001
}


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("name", REFUSALS)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name):
    make, cause = REFUSALS[name]
    with pytest.raises(InvalidError, match=f"^{name} {cause}"):
        read(name, make())


def test_a_converter_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", 0.001)
    with pytest.raises(InvalidError, match=r"a\.pdf takes more than 0\.001 s"):
        read("a.pdf", pdf("Hello"))


def test_a_server_without_the_extra_says_what_to_install(monkeypatch, tmp_path):
    (tmp_path / "pypdfium2.py").write_text("raise ModuleNotFoundError(name='pypdfium2')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InvalidError, match=r"a\.pdf .* lacks pypdfium2; .*interlock\[documents\]"):
        read("a.pdf", pdf("Hello"))


def test_files_beyond_those_that_may_wait_are_refused_at_once():
    async def read_many():
        reader = FileReader()
        readings = (reader.read("a.txt", b"a", "text") for _ in range(33))
        return await asyncio.gather(*readings, return_exceptions=True)

    assert list(map(type, asyncio.run(read_many()))) == [FileText] * 32 + [TooManyError]
