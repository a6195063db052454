import datetime
import sqlite3
from contextlib import closing

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gofa.errors import GofaError
from gofa.graphs import Graph
from gofa.ingestion.naming import name_relation, to_singular_words

SHOP = """
CREATE TABLE Employees (EmployeeID INTEGER PRIMARY KEY, Title TEXT, FirstName TEXT, LastName TEXT,
    ReportsTo INTEGER REFERENCES Employees (EmployeeID));
CREATE TABLE Products (ProductID INTEGER PRIMARY KEY, ProductName TEXT, UnitPrice DOUBLE);
CREATE TABLE Orders (OrderID INTEGER PRIMARY KEY, EmployeeID INTEGER REFERENCES Employees (EmployeeID), OrderDate DATE);
CREATE TABLE "Order Details" (OrderID INTEGER REFERENCES Orders (OrderID),
    ProductID INTEGER REFERENCES Products (ProductID), Quantity INTEGER);
CREATE VIEW Prices AS SELECT UnitPrice FROM Products;
INSERT INTO Employees VALUES (1, 'Manager', 'Orla', 'Venn', NULL);
INSERT INTO Employees VALUES (2, 'Buyer', 'Tavi', 'Roe', 1);
INSERT INTO Products VALUES (1, 'Tea, green', 4.5), (2, 'Rye', 2.25);
INSERT INTO Orders VALUES (10, 2, '2024-03-01');
INSERT INTO "Order Details" VALUES (10, 1, 3), (10, 1, 3), (10, 2, 7);
"""


def write_sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA synchronous = OFF; {script}")
    return path


def write_duckdb(path, script):
    with duckdb.connect(path) as connection:
        connection.execute(script)
    return path


@pytest.fixture
def load_script(tmp_path):
    return lambda script: Graph.load(write_sqlite(tmp_path / "data.db", script))


def list_edges(graph):
    names = graph.node_names(range(graph.num_nodes))
    return [(names[u], graph.relations[r].text, names[v]) for u, v, r in map(graph.get_edge, range(graph.num_edges))]


@pytest.mark.parametrize("write_database", [write_sqlite, write_duckdb])
def test_load_database_maps_tables_keys_and_links(tmp_path, write_database, texts_of):
    path = write_database(tmp_path / "shop #1.db", SHOP)
    content = path.read_bytes()
    graph = Graph.load(path)
    assert texts_of(graph) == {
        "Employees/1": "Orla Venn\nemployee\ntitle: Manager",
        "Employees/2": "Tavi Roe\nemployee\ntitle: Buyer",
        "Products/1": "Tea, green\nproduct\nunit price: 4.5",
        "Products/2": "Rye\nproduct\nunit price: 2.25",
        "Orders/10": "order 10\norder date: 2024-03-01",
    }
    assert list_edges(graph) == [
        *[("order 10", "order details", "Tea, green")] * 2,
        ("order 10", "order details", "Rye"),
        ("Tavi Roe", "reports to", "Orla Venn"),
        ("order 10", "has employee", "Tavi Roe"),
    ]
    assert graph.node_properties([4]) == [{"OrderID": 10, "EmployeeID": 2, "OrderDate": datetime.date(2024, 3, 1)}]
    assert graph.edge_properties([2]) == [{"OrderID": 10, "ProductID": 2, "Quantity": 7}]
    assert graph.relations[2].description == "Orders.EmployeeID references Employees.EmployeeID"
    assert graph.header.left_out == {"edges of empty foreign keys": 1}
    assert "table Employees: 2 nodes, identified by EmployeeID, named by FirstName and LastName" in graph.read_as
    assert "not used: the view Prices" in graph.read_as
    assert path.read_bytes() == content


def test_load_database_without_keys_infers_references(load_script):
    graph = load_script("""
        CREATE TABLE state (state_name TEXT, area INT);
        CREATE TABLE city (city_name TEXT, state_name TEXT, area INT);
        CREATE TABLE river (river_name TEXT, traverse TEXT);
        INSERT INTO state VALUES ('ash', 1), ('bay', 2), ('cove', 3), ('dell', 4), ('elm', 5);
        INSERT INTO city VALUES ('tarn', 'ash', 1), ('tarn', 'bay', 2);
        INSERT INTO river SELECT 'lune', state_name FROM state;
    """)
    assert list_edges(graph)[:3] == [
        ("tarn", "has state", "ash"),
        ("tarn", "has state", "bay"),
        ("lune", "has traverse", "ash"),
    ]
    assert graph.num_edges == 7
    assert "city.state_name references state.state_name (inferred): 2 edges 'has state'" in graph.read_as


def test_load_database_dirty_values_lose_no_row(load_script):
    graph = load_script("""
        CREATE TABLE port (code TEXT PRIMARY KEY, name TEXT, depth INT, photo BLOB);
        CREATE TABLE unused (id INT);
        CREATE TABLE route (origin REFERENCES PORT, goal REFERENCES port (CODE), ship REFERENCES missing (id));
        INSERT INTO port VALUES ('1', CAST(x'4fff' AS TEXT), '', zeroblob(40) || x'ff'), ('B', NULL, 7, NULL);
        INSERT INTO route VALUES (1, ' B', 5), ('B', 'nowhere', 5);
    """)
    assert list_edges(graph) == [
        ("route 1", "has origin", "O\ufffd"),
        ("route 2", "has origin", "port B"),
        ("route 1", "has goal", "port B"),
    ]
    assert graph.get_node_table("port")["depth"].to_pylist() == [None, 7]
    assert graph.header.left_out == {"edges of foreign keys that match no row": 1}
    remarks = "\n".join(graph.read_as)
    assert "the empty table unused, the foreign key route.ship (missing is missing or empty)" in remarks
    assert "port.name: 1 values contain U+FFFD" in remarks


def test_load_database_composite_and_binary_keys_resolve(load_script):
    graph = load_script("""
        CREATE TABLE room (site BLOB, number INT, name TEXT, plan BLOB, PRIMARY KEY (site, number));
        CREATE TABLE desk (id INT PRIMARY KEY, site BLOB, number INT, FOREIGN KEY (site, number) REFERENCES room);
        INSERT INTO room VALUES (x'ff01', 1, 'Loft', CAST(x'ff' || zeroblob(40) AS BLOB)), (x'ff02', 1, 'Hall', NULL);
        INSERT INTO desk VALUES (5, x'ff02', 1);
    """)
    assert (graph.node_ids([1]), list_edges(graph)) == (["room/ff02/1"], [("desk 5", "has room", "Hall")])
    assert "not used: the binary column room.plan" in graph.read_as


VALUES = st.none() | st.integers(0, 3) | st.sampled_from(["", "1", "x", 0.5])


@given(st.lists(st.tuples(VALUES, VALUES, VALUES), min_size=1, max_size=6))
def test_load_database_any_rows_become_nodes_or_edges(tmp_path_factory, rows):
    script = "CREATE TABLE item (id PRIMARY KEY); INSERT INTO item VALUES (0), (1), (2), (3);"
    script += "CREATE TABLE pair (a REFERENCES item, b REFERENCES item, weight);"
    script += "".join(f"INSERT INTO pair VALUES {row!r};".replace("None", "NULL") for row in rows)
    graph = Graph.load(write_sqlite(tmp_path_factory.mktemp("database") / "data.sqlite", script))
    num_resolved = sum(str(key) in list("0123") for row in rows for key in row[:2])
    is_link_table = num_resolved == 2 * len(rows)
    assert (graph.num_nodes, graph.num_edges) == ((4, len(rows)) if is_link_table else (4 + len(rows), num_resolved))


def test_load_database_invalid_file_raises(tmp_path, write):
    with pytest.raises(GofaError, match="has no table with rows"):
        Graph.load(write_sqlite(tmp_path / "empty.sqlite", "CREATE TABLE a (b)"))
    with pytest.raises(GofaError, match="could not be read as a SQLite database"):
        Graph.load(write("cut.sqlite", write_sqlite(tmp_path / "shop.sqlite", SHOP).read_bytes()[:5000]))
    with pytest.raises(GofaError, match="is not a SQLite or DuckDB database"):
        Graph.load(write("text.duckdb", "id,text\n"))


@pytest.mark.parametrize(
    ("column", "parent", "key", "expected"),
    [
        ("SupportRepId", "Employee", "EmployeeId", "has support rep"),
        ("stuid", "Students", "StuID", "has student"),
        ("Club_ID_2", "club", "Club_ID", "has club 2"),
        ("id", "categories", "id", "has category"),
        ("created_by_id", "users", "id", "created by"),
    ],
)
def test_name_relation_foreign_key_is_readable(column, parent, key, expected):
    assert name_relation([column], parent, [key]) == expected


def test_to_singular_words_plural_table_names():
    names = ["Campuses", "warehouses", "Movies", "Addresses", "status", "TVSeries"]
    assert [*map(to_singular_words, names)] == ["campus", "warehouse", "movie", "address", "status", "tv series"]
