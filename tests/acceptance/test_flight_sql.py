"""Arrow Flight SQL, through Python's ADBC driver."""

import base64
import json
from datetime import UTC, datetime

import adbc_driver_flightsql.dbapi as flight_sql
import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from conftest import Cluster

ORDERS = pd.DataFrame(
    {
        "id": range(6),
        "placed": pd.date_range("2024-03-01", periods=6, freq="12h", tz="UTC", unit="ms"),
        "shop": ["eu", "us", "eu", "o'hare", "us", "eu"],
        "total": [1.5, 20.25, 3.0, 4.75, 50.0, 6.125],
    }
)


def connect(cluster, **options):
    return flight_sql.connect(f"grpc://{cluster.grpc}", autocommit=True, **options)


def add_orders(cluster):
    cluster.bulk("orders/_bulk", ORDERS.to_json(orient="records", lines=True, date_format="iso").splitlines())


def rows(cursor, *statement):
    cursor.execute(*statement)
    return cursor.fetchall()


def test_a_query_is_read_into_a_data_frame_from_any_of_several_nodes(tmp_path):
    cluster = Cluster(tmp_path, apart=True)
    try:
        controller = cluster.processes[-1].args[-1]
        cluster.folder = tmp_path / "second"
        cluster.serve("--role", "query", "--controller", controller, "--store", f"file://{tmp_path}/store")
        add_orders(cluster)
        with connect(cluster) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT * FROM orders ORDER BY id")
            pd.testing.assert_frame_equal(cursor.fetch_df(), ORDERS)
            # The nodes take calls in turn, so one prepares what the other binds and runs.
            for shop, total in ORDERS.groupby("shop")["total"].sum().items():
                assert rows(cursor, "SELECT SUM(total) FROM orders WHERE shop = ?", (shop,)) == [(total,)]
    finally:
        cluster.stop()


def test_parameters_of_each_type(server):
    add_orders(server)
    with connect(server) as connection, connection.cursor() as cursor:
        statement = "SELECT id FROM orders WHERE total > ? AND placed >= ? AND shop <> ? ORDER BY id LIMIT ?"
        expected = [pa.float64(), pa.timestamp("ms", "UTC"), pa.string(), pa.int64()]
        assert cursor.adbc_prepare(statement).types == expected
        assert rows(cursor, statement, (3.5, datetime(2024, 3, 2, tzinfo=UTC), "us", 5)) == [(3,), (5,)]
        assert rows(cursor, "SELECT id FROM orders WHERE MATCH(shop, ?) ORDER BY id", ("US",)) == [(1,), (4,)]
        values = (True, None, b"\x00\xff", "'; DROP TABLE orders", -(2**62))
        assert rows(cursor, "SELECT ?, ?, ?, ?, ?", values) == [values]
        with pytest.raises(Error, match="more than one row of parameters"):
            cursor.execute("SELECT ?", pa.record_batch({"a": [1, 2]}))


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT shop, COUNT(*), AVG(total), MIN(placed), ARRAY_AGG(id) FROM orders GROUP BY shop",
        "SELECT id FROM orders UNION ALL SELECT total FROM orders",
        "SELECT SUBSTR(shop, 2), CONCAT(shop, id), NOW(), placed + INTERVAL '1 day', CAST(placed AS DATE) FROM orders",
        "SELECT SUM(id), SUM(total), COUNT(DISTINCT shop), NULL, CAST(1.5 AS DECIMAL(9, 2)) FROM orders",
        "SELECT id, RANK() OVER (ORDER BY total) FROM orders WHERE id > 99",
        "SHOW TABLES",
        "EXPLAIN SELECT 1",
    ],
)
def test_the_described_schema_is_the_one_that_comes(server, statement):
    add_orders(server)
    expected = server.ok("POST", "_sql", {"query": statement})
    with connect(server) as connection, connection.cursor() as cursor:
        described = cursor.adbc_execute_schema(statement)
        cursor.execute(statement)
        table = cursor.fetch_arrow_table()
    assert table.schema == described
    assert (table.column_names, len(table)) == ([own["name"] for own in expected["columns"]], len(expected["rows"]))


def test_a_large_result_streams(server):
    with connect(server) as connection, connection.cursor() as cursor:
        cursor.execute("SELECT value, REPEAT('x', 100) FROM generate_series(1, 100000)")
        batches = list(cursor.fetch_record_batch())
    assert max(batch.nbytes for batch in batches) < 4 << 20
    assert sum(pa.Table.from_batches(batches)["value"].to_pylist()) == 100_000 * 100_001 // 2


def test_a_ticket_outlives_a_new_field(server):
    add_orders(server)
    with connect(server) as connection, connection.cursor() as cursor:
        (ticket,), described = cursor.adbc_execute_partitions("SELECT * FROM orders")
        server.bulk("orders/_bulk", [json.dumps({"id": 6, "coupon": "spring"})])
        cursor.adbc_read_partition(ticket)
        table = cursor.fetch_arrow_table()
    assert (table.schema, len(table)) == (described, 7)


def test_tools_can_list_what_there_is(server):
    add_orders(server)
    server.ok("PUT", "orders/_alias/sales")
    server.ok("PUT", "no-fields")
    with connect(server) as connection:
        assert connection.adbc_get_info()["vendor_name"] == "Sluicer"
        assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
        assert connection.adbc_get_table_schema("sales").names == list(ORDERS.columns)

        def tables(**filters):
            (catalog,) = connection.adbc_get_objects(**filters).read_all().to_pylist()
            (schema,) = catalog["catalog_db_schemas"]
            return {
                own["table_name"]: (own["table_type"], len(own["table_columns"])) for own in schema["db_schema_tables"]
            }

        assert tables() == {"no-fields": ("TABLE", 0), "orders": ("TABLE", 4), "sales": ("VIEW", 4)}
        assert list(tables(table_name_filter="ord%")) == ["orders"]


def test_a_user_logs_in_and_a_ticket_gives_no_rights(tmp_path):
    server = Cluster(tmp_path, apart=False, environment={"SLUICER_ADMIN_PASSWORD": "first-password"})
    try:
        admin = {"Authorization": "Basic " + base64.b64encode(b"elastic:first-password").decode()}
        for path, body in [
            ("orders/_doc/1", {"id": 1}),
            ("salaries/_doc/1", {"amount": 9}),
            ("_security/role/clerk", {"indices": [{"names": ["orders"], "privileges": ["read"]}]}),
            ("_security/user/ada", {"password": "ada's password", "roles": ["clerk"]}),
        ]:
            server.ok("PUT", path, body, headers=admin)

        def as_user(username, password):
            return connect(server, db_kwargs={"username": username, "password": password})

        with as_user("elastic", "first-password") as connection, connection.cursor() as cursor:
            (ticket,), _ = cursor.adbc_execute_partitions("SELECT * FROM salaries")
        with as_user("ada", "ada's password") as connection, connection.cursor() as cursor:
            assert rows(cursor, "SELECT id FROM orders") == [(1,)]
            assert rows(cursor, "SHOW TABLES") == [("orders", "TABLE", "INDEX")]
            with pytest.raises(Error, match="unauthorized"):
                cursor.adbc_read_partition(ticket)
        with pytest.raises(Error, match="unable to authenticate"):
            as_user("ada", "another password")
    finally:
        server.stop()


def test_with_security_off_any_password_will_do(server):
    with connect(server, db_kwargs={"username": "me", "password": "x"}) as connection, connection.cursor() as cursor:
        assert rows(cursor, "SELECT 1") == [(1,)]


def test_errors_name_their_cause(server):
    add_orders(server)
    with connect(server) as connection, connection.cursor() as cursor:
        for statement, cause in [
            ("SELECT totl FROM orders", r"did you mean \[total\]"),
            ("SELECT * FROM absent", r"Unknown index \[absent\]"),
            ("DELETE FROM orders", "SQL only reads"),
            ("SELECT 1 / (id - 5) FROM orders", "by zero"),
            ("SELECT 1 / (value - 90000) FROM generate_series(1, 100000)", "by zero"),
        ]:
            with pytest.raises((Error, pa.ArrowException), match=cause):
                rows(cursor, statement)
        with pytest.raises(Error, match="only runs queries"):
            cursor.adbc_ingest("more", pa.table({"a": [1]}))
