"""The top-sales project, as written, against answers that DuckDB and pandas computed."""

import csv
import json
import shutil
import subprocess

import pytest
from conftest import BINARY, SHARED, Cluster
from test_cluster import compose_file, s3, services  # noqa: F401

RETAIL = SHARED / "data/retail"
EXPECTED = json.loads((RETAIL / "expected.json").read_text())
DAYS = sorted(EXPECTED["top3_by_day"])

COUNTRIES = """
tasks:
  sales: { require: analysis.product.top_sales.sales }
  customers: { require: load.master.customers }
  joined: { from: sales, join: { with: customers, on: customer_id } }
  totals: { from: joined, aggregate: { by: country, columns: { total_sales: sum(sales) } } }
  sorted: { from: totals, sort: total_sales desc }
  best: { from: sorted, limit: 3 }
  report: { from: best, write: { file: out/countries.csv } }
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "top-sales"
    for origin, place in ((SHARED / "cases/top-sales", folder), (RETAIL, folder / "data")):
        for file in (path for path in origin.rglob("*") if path.is_file()):
            copy = place / file.relative_to(origin)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return folder


def sluicer(project, *arguments):
    return subprocess.run([BINARY, *arguments, "--project", project], capture_output=True, text=True, timeout=600)


def assert_rows(path, expected, columns):
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(expected)
    for row, wanted in zip(rows, expected, strict=True):
        assert float(row.pop("total_sales")) == pytest.approx(wanted["total_sales"], abs=1e-6)
        assert row == {column: str(wanted[column] or "") for column in columns}


def assert_all_answers(project, *where):
    (project / "workflows/countries.yaml").write_text(COUNTRIES)
    first = sluicer(project, "run", "--date", DAYS[0], *where)
    assert first.returncode == 0, first.stderr
    assert_rows(project / "out/top3.csv", EXPECTED["top3"], ["product_id", "total_sales_rank"])
    assert_rows(project / "out/countries.csv", EXPECTED["top3_countries"], ["country"])
    counted = next(line for line in first.stdout.splitlines() if "load.receipt.transactions" in line)
    assert f"{EXPECTED['rows']['transactions']:,} rows" in counted

    rest = sluicer(project, "run", "--flow", "daily", "--from", DAYS[1], "--to", DAYS[-1], *where)
    assert rest.returncode == 0, rest.stderr
    written = sorted(path for path in (project / "out").iterdir() if path.is_dir())
    assert set(DAYS) <= {day.name for day in written}
    for day in written:
        assert_rows(day / "top3.csv", EXPECTED["top3_by_day"].get(day.name, []), ["product_id", "description"])


def test_the_answers_with_no_server(project):
    assert_all_answers(project)


def test_the_answers_against_a_server(project, cluster):
    assert_all_answers(project, "--server", cluster.grpc)


@pytest.mark.parametrize(
    ("path", "right", "wrong", "told"),
    [
        ("workflows/analysis/product/top_sales.yaml", "unit_price *", "unit_prize *", "[unit_price]"),
        ("workflows/analysis/product/top_sales.yaml", "receipt.transactions", "receipt.transaction", ".transactions]"),
        ("workflows/analysis/product/top_sales.yaml", "sum(sales)", "sum(product_id)", "string"),
        ("workflows/analysis/product/daily_top_sales.yaml", "CAST(datetime", "CAST(date_time", "[datetime]"),
        ("workflows/load/master.yaml", "load: products", "load: produce", "[products]"),
        ("data/transactions.csv", "71053,6,3.39", "71053,six,3.39", "count"),
    ],
)
def test_a_fault_is_reported_at_its_line(project, path, right, wrong, told):
    text = (project / path).read_text()
    line = text[: text.index(right)].count("\n") + 1
    (project / path).write_text(text.replace(right, wrong, 1))
    failed = sluicer(project, "run", "--date", DAYS[0])
    assert failed.returncode == 1
    assert f"{path}:{line}:" in failed.stderr or f"{path}: line {line}," in failed.stderr, failed.stderr
    assert told in failed.stderr
    assert not (project / "out").exists()


def test_a_server_whose_store_and_location_are_in_s3(project, services, s3, tmp_path):  # noqa: F811
    keys = {name: value for name, value in services["query"]["environment"].items() if name.startswith("AWS_")}
    places = {"SLUICER_STORE": "s3://sluicer/store", "SLUICER_LOCATION": "lake=s3://sluicer/lake"}
    server = Cluster(tmp_path / "data", apart=False, environment=keys | places | {"AWS_ENDPOINT_URL": s3})

    def deploy_and_run(tasks, *days):
        (project / "workflows/only.yaml").write_text(f"tasks: {{ {tasks} }}")
        deployed = sluicer(project, "deploy", "--flow=only", "--location=lake/shop", "--server", server.grpc)
        assert deployed.returncode == 0, deployed.stderr
        for day in days:
            subprocess.run([BINARY, "runs", "top_sales", "--start", day, "--server", server.grpc], check=True)

    def write(factor, *days):
        rows = f'rows: {{ sql: "SELECT value * {factor} AS n FROM range(4)" }}'
        deploy_and_run(rows + ', out: { from: rows, write: { file: "days/$date/n.parquet" } }', *days)

    def total():
        sums = "rows: { load: days }, sums: { from: rows, aggregate: { columns: { n: sum(n) } } }"
        deploy_and_run(sums + ", out: { from: sums, write: { index: total } }", DAYS[0])
        return server.sources("total")

    try:
        assert sluicer(project, "run", "--date", DAYS[0], "--server", server.grpc).returncode == 0
        assert_rows(project / "out/top3.csv", EXPECTED["top3"], ["product_id", "total_sales_rank"])

        source = "sources:\n  days: { file: days/*/n.parquet, columns: { n: long } }"
        settings = project / "sluicer.yaml"
        settings.write_text(settings.read_text().replace("sources:", source) + "  only: [only]\n")
        write(1, *DAYS[:2])
        assert total() == [{"n": 12}]
        write(10, DAYS[1])
        assert total() == [{"n": 66}]
    finally:
        server.stop()
