"""Loading demand traces in the formats that spreadsheets and logs produce."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from vastfleet.common.errors import InvalidInputError
from vastfleet.sim.spreadsheet import Cell, is_date, parse_dates
from vastfleet.sim.trace import MAX_BYTES, MAX_ROWS, Trace, load_trace


@pytest.fixture
def load_csv(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        path = tmp_path / "trace.csv"
        path.write_bytes(text.encode(encoding))
        return load_trace(path)

    return write_and_load


@pytest.mark.parametrize(
    "text",
    [
        "minute,arrivals\n0,1.5\n5,0\n10,1200\n",
        "\ufeffMinute;ARRIVALS\r\n0;1,5\r\n5;0\r\n10;1.200\r\n",
        'minute,arrivals\n0,"1,5"\n5,0\n10,"1 200"\n',
        '"minute","arrivals"\n"0","1.5"\n"5",""\n"10","1,200"\n',
        "arrivals\tseconds\r1200\t600\r1.5\t0\r0\t300\r",
        "Jobs by the minute\nExported,2026-03-04\n\nminute,count,\n0,1.5,\n,,\n5,0,\n10,1200,\nTotal,1201.5,\n",
        "minute,arrivals\n-,-\n0,1.5\n5,0\nminute,arrivals\n10,1200\n",
        "sep=;\nDate;Time;Jobs\n04.03.2026;23:55;1,5\n05.03.2026;00:00;0\n05.03.2026;00:05;1200\n",
        "2026-03-04 23:55,1.5\n2026-03-05 00:00,0\n2026-03-05 00:05,1200\n",
        "timestamp,count\n1772668500000,1.5\n1772668800000,0\n1772669100000,1200\n",
        " minute | count\n--------+------\n  0 |  1.5\n  5 |\n 10 | 1200\n(3 rows)\n\nTime: 0.412 ms\n",
        "+---+---+\n| minute | count |\n+---+---+\n| 0 | 1.5 |\n| 5 | 0 |\n| 10 | 1200 |\n+---+---+\n(3 Zeilen)\n",
        " minute │ count\n────┼────\n 0 │ 1.5\n 5 │ 0\n 10 │ 1200\n(3 rows)\n",
        "date,count\n46085,1.5\n46085.003472,0\n46085.006944,1200\n",
        "time,count\n2026-03-04T10:00Z,1.5\n2026-03-04T12:05+02:00,0\n2026-03-04T04:40:00.000-0530,1200\n",
    ],
)
def test_equivalent_csv_dialects_load_the_same_counts(load_csv, text):
    assert load_csv(text) == Trace((1.5, 0, 1200), 300)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_utf8_utf16_and_cp1252_load_the_same_trace(load_csv, encoding):
    assert load_csv("Présenté\nhour\tjobs\n0\t1\n1\t2\n", encoding) == Trace((1, 2), 3600)


@pytest.mark.parametrize(
    "text",
    [
        "second,gigabytes\n" + "".join(f"{n * n},{n % 3}\n" for n in range(12)),
        "second,gigabytes\n" + "".join(f"{22 * n},{n % 3}\n" for n in range(12)),
        "submitted,gpu_seconds\n" + "".join(f"2026-03-04 10:{n:02},{80 + n % 3}\n" for n in range(12)),
        "minute,sector\n" + "".join(f"{5 * n},{700 + n}\n" for n in range(12)),
    ],
)
def test_job_list_with_numeric_column_loads(load_csv, text):
    assert sum(load_csv(text).counts) == 12


def test_missing_period_has_zero_arrivals(load_csv):
    assert load_csv("hour,jobs\n7,1\n8,2\n11,3\n") == Trace((1, 2, 0, 0, 3), 3600)


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%y %H:%M",
        "%A, %B %d, %Y %I:%M:%S %p",
    ],
)
def test_shuffled_jobs_are_counted_per_minute(load_csv, date_format):
    random = Random(date_format)
    minutes = [0, 2999, *(random.randrange(3000) for _ in range(200))]
    random.shuffle(minutes)
    start = datetime(2026, 3, 11, 22, tzinfo=UTC)
    rows = [f'{n},"{start + timedelta(minutes=m):{date_format}}",2026-04-01' for n, m in enumerate(minutes)]
    trace = load_csv("\n".join(["job_id,submittedAt,finished", *rows]))
    assert trace == Trace(tuple(minutes.count(minute) for minute in range(3000)), 60)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("time,jobs\n01/02/2026,1\n02/02/2026,1\n", "line 2: '01/02/2026' may have the day or the month first"),
        ("time,jobs\n13/02/2026,1\n02/14/2026,1\n", "line 3: .* not a date like the others"),
        ("hour;jobs\n0;7\n1;1.250\n", "line 3: '1.250' may hold a decimal mark or a thousands mark"),
        ("hour,jobs\n0,1,5\n1,2\n", "line 2 has a value in a column with no name"),
        ("time,jobs\n0,1\n5,1\n", "line 2: '0' is a time with no unit"),
        ("hour,jobs\n0,1\n1,2\n1,3\n", "line 4: '1' repeats the period of line 3"),
        ("minute,jobs\n0,1\n10,2\n25,3\n", "line 4: '25' is not a whole number of periods"),
        ("hour,jobs\n0,1\n\n1,-2\n", "line 4: '-2' is a negative count"),
        ("hour,jobs\n0,1\n1,NaN\n", "line 3: 'NaN' is not a number"),
        ("hour,jobs,proofs\n0,1,1\n1,2,2\n", "line 1: the count could be 'jobs' or 'proofs'"),
        ("hour,widgets\n0,1\n1,2\n", "line 1: 'widgets' may be a count"),
        ('"Time","sealed"\n2026-03-02 08:00,\n2026-03-02 08:05,18\n', "'sealed' may be a count"),
        ("minute | sectors\n---+---\n0 | 25\n5 | 31\n20 | 31\n35 | 30\n", "'sectors' may be a count"),
        ("minute,high priority\n" + "".join(f"{5 * n},{20 + n % 3}\n" for n in range(12)), "may be a count"),
        ("minute,miner,sectors\n0,a,25\n0,b,31\n5,a,31\n", "'sectors' may be a count"),
        ("second,sectors\n0,25\n301,31\n600,31\n902,4\n", "'sectors' may be a count"),
        ("minute,queue_size\n0,25\n5,31\n10,31\n", "'queue_size' may be a count"),
        ("minute,sealed{id=3}\n0,25\n5,31\n10,31\n", "'sealed.id=3.' may be a count"),
        ("minute,sealed\n0,25 ops\n5,31 ops\n10,31 ops\n", "'sealed' may be a count"),
        ("minute,miner,sealed\n" + "".join(f"{n // 2},{'ab'[n % 2]},3\n" for n in range(24)), "'sealed' may be a"),
        ("minute,rate(jobs[5m])\n0,0.1\n5,0.2\n", "may be a rate"),
        ("minute,jobs_total\n" + "".join(f"{n},{900 + 7 * n}\n" for n in range(12)), "may be a cumulative counter"),
        ("a,b\n0,1\n1,2\n", "line 1 names no column of times"),
        ("day,jobs\n0,1\n1,1\n93,1\n", "line 4: '93' is over 92d after line 2"),
        ("second,jobs\n0,1\n1,1\n900000,1\n", "line 3: .* over 500,000 periods"),
        ("hour,jobs\n0,0\n1,0\n", "every count is zero"),
        ("hour,jobs\n0,4\n", "the only period"),
        ("submitted\n2026-03-04 10:00\n", "within a minute"),
        ("hour,jobs\n", "no rows"),
        ("", "no rows"),
        ("PK\3\4\0\0", "save the sheet as CSV"),
    ],
)
def test_invalid_or_ambiguous_file_is_rejected_with_cause(load_csv, text, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        load_csv(text)


def test_missing_or_oversized_file_is_rejected(load_csv, tmp_path):
    with pytest.raises(InvalidInputError, match="No such file"):
        load_trace(tmp_path / "absent.csv")
    with pytest.raises(InvalidInputError, match="over 20 MB"):
        load_csv("1" * (MAX_BYTES + 1))
    with pytest.raises(InvalidInputError, match="over 500,000 rows"):
        load_csv("second\n" + "1\n" * (MAX_ROWS + 1))


def test_corrupted_file_loads_or_raises_invalid_input_error(load_csv):
    random = Random(1)
    samples = ["minute,arrivals\n0,1\n5,2.5\n10,3\n", "id;date;time\n1;13.03.2026;10:00\n2;14.03.2026;11:30\n"]
    results = set()
    for _ in range(1000):
        text = list(random.choice(samples))
        for _ in range(random.randint(1, 4)):
            text[random.randrange(len(text))] = random.choice([*'09,;.:"\n\t-e#²', "", "1e99", "minute"])
        try:
            results.add(load_csv("".join(text)).mean_rate > 0)
        except InvalidInputError:
            results.add("rejected")
    assert results == {True, "rejected"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("March 4th, 2026 at 3:30 p.m.", "2026-03-04T15:30Z"),
        ("1st Sept 2026", "2026-09-01T00:00Z"),
        ("Wed, 04 Mar 2026 15:30:00 +0200", "2026-03-04T13:30Z"),
        ("Wed, 04 Mar 2026 15:30:00 GMT", "2026-03-04T15:30Z"),
        ("Wed Mar  4 15:30:00 UTC 2026", "2026-03-04T15:30Z"),
        ("[04/Mar/2026:15:30:00 -0530]", "2026-03-04T21:00Z"),
        ("03/14/2026 3:30 PM -05:00", "2026-03-14T20:30Z"),
        ("14/03/2026 15:30 GMT+2", "2026-03-14T13:30Z"),
        ("14/03/2026 15:30:07.25", "2026-03-14T15:30:07.25Z"),
        ("04.03.26 15:30:07,5", "2026-03-04T15:30:07.5Z"),
        ("2026/03/04 15:30", "2026-03-04T15:30Z"),
        ("2026-03-04 15:30:00 +0000", "2026-03-04T15:30Z"),
        ("14/03/2026 24:00", "2026-03-15T00:00Z"),
    ],
)
def test_date_is_parsed_to_expected_unix_time(text, expected):
    assert parse_dates([Cell(1, text)]) == [datetime.fromisoformat(expected).timestamp()]


@pytest.mark.parametrize(
    "text", ["10:00", "March 2026", "4 March", "20260304", "1.2.3", "2026-13-04", "03.14.2026", "4 Mar 2026 10:00 EST"]
)
def test_incomplete_date_swapped_fields_or_unknown_zone_is_not_a_date(text):
    assert not is_date(text)


def test_date_column_with_mixed_formats_loads(load_csv):
    text = "submitted\n2026-03-14 10:00\n14.03.2026 10:01\n14 March 2026 10:01 am\n03/14/2026 11:03 +01:00\n"
    assert load_csv(text) == Trace((1, 2, 0, 1), 60)


def test_one_unambiguous_date_sets_the_day_and_month_order_of_its_column(load_csv):
    assert load_csv("date,jobs\n12/03/2026,1\n13/03/2026,2\n") == Trace((1, 2), 86_400)
    assert load_csv("date,jobs\n03/12/2026,1\n03/13/2026,2\n") == Trace((1, 2), 86_400)


def test_delimiter_inside_quoted_cells_is_ignored(load_csv):
    assert load_csv('note,hour,jobs\n"a;b",0,1\n"c;d",1,2\n') == Trace((1, 2), 3600)
