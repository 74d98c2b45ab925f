"""A history and destinations of the first release carry on.

That release wrote first_release.json's rows and files, in a folder that is called /SITE there:

    run vision                                  # m.onnx, gone.onnx and the corrupt bad.onnx
    rm zoo/gone.onnx; run vision
    regressions acknowledge 1 --note "owner told"
    run vision --model m.onnx --opset 20 --out try
    run other --out other-out --opset 20        # twice
"""

import json
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from fastapi.testclient import TestClient

from tests.pipeline.zoos import statuses, value_of, write_model, zoosmith
from zoosmith.infra.cache import key_of
from zoosmith.infra.history.database import connect
from zoosmith.web import create_app

pytestmark = pytest.mark.xdist_group("prefect")

VIEWS = ("v_runs", "v_outcomes", "v_passes", "v_rules", "v_tuning", "v_regressions")


@pytest.fixture
def engine(site, tmp_path, database_url, monkeypatch):
    """Of the history as the first release left it. Its zoos and destinations are in place too."""
    text = Path(__file__).with_name("first_release.json").read_text().replace("/SITE", str(tmp_path))
    stored = json.loads(text)
    for name, content in stored["files"].items():
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        if name.endswith(".report.json"):  # it has a digest of its zoo's address
            source = tmp_path / ("other" if name.startswith("other") else "zoo")
            content = json.dumps(json.loads(content) | {"zoo": key_of(str(source))})
        file.write_bytes(content.encode() if file.suffix in (".json", ".toml") else bytes.fromhex(content))

    engine = sa.create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "zoosmith.infra.history:migrations")
        command.upgrade(config, "0001")
        for name, content in stored["tables"].items():
            insert(connection, sa.Table(name, sa.MetaData(), autoload_with=connection), **content)
        connection.execute(sa.text("CREATE VIEW ours AS SELECT model FROM v_outcomes"))
    monkeypatch.setenv("ZOOSMITH_DATABASE_URL", database_url)
    yield engine
    engine.dispose()
    connect(database_url).engine.dispose()


def insert(connection, table, columns, rows):
    """The rows are as SQLite has them."""
    readers = {
        sa.JSON: json.loads,
        sa.DateTime: lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC),
        sa.Uuid: UUID,
        sa.Boolean: bool,
    }

    def read(name, value):
        reader = next((reader for kind, reader in readers.items() if isinstance(table.c[name].type, kind)), None)
        return reader(value) if reader and value is not None else value

    connection.execute(table.insert(), [{name: read(name, value) for name, value in zip(columns, row)} for row in rows])
    if connection.dialect.name == "postgresql" and "id" in columns:
        connection.execute(sa.text(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"))


def rows(engine, query):
    with engine.connect() as connection:
        return sorted((row._asdict() for row in connection.execute(sa.text(query))), key=str)


def test_the_history_migrates_whole_and_the_views_keep_their_columns(engine, database_url):
    queries = [f"SELECT * FROM {view}" for view in (*VIEWS, "ours", "checks", "latencies")]
    before = [[list(row.items()) for row in rows(engine, query)] for query in queries]

    client = TestClient(create_app(connect(database_url)), "http://localhost")

    after = [[list(row.items()) for row in rows(engine, query)] for query in queries]
    before[1] = [[*row, ("fidelity", None), ("min_fidelity", None)] for row in before[1]]
    before[-1] = [[*row, ("profile", None)] for row in before[-1]]
    assert after == before and len(after[1]) == 9
    for page in ("/", "/models", "/passes", "/regressions", "/trials", *(f"/models/{id_}" for id_ in range(1, 6))):
        assert client.get(page).status_code == 200
    assert "<q>owner told</q>" in client.get("/regressions").text


def test_zoos_baselines_and_destinations_carry_on(site, engine, prefect):
    assert "remove_identity" in zoosmith("explain", "out/m.onnx")
    with open("zoosmith.toml", "a") as file:
        file.write("skip = ['remove_identity']")

    result = site.run("vision", None)
    assert (statuses(result), result["removed"]) == ({"bad.onnx": "failed", "m.onnx": "optimized"}, ["gone.onnx"])
    found = {each["kind"]: (each["state"], each["note"], each["baseline"]) for each in result["regressions"]}
    assert found == {"failure": ("acknowledged", "owner told", None), "nodes": ("open", None, 2)}
    assert rows(engine, "SELECT destination FROM zoos WHERE archived_at IS NOT NULL") == [
        {"destination": str(Path("try").absolute())}
    ]
    assert [each["baseline"] for each in site.run("other", "other-out", opset=20)["regressions"]] == [2]

    write_model(site.zoo / "m.onnx", 5, width=16)
    site.run("vision", None, models=["m.onnx"])
    for _ in range(2):
        zoosmith("rollback", "m.onnx")
    assert value_of(site.out / "m.onnx") == 2 and site.report("m.onnx")["after"]["nodes"] == 2
