"""Formats of data, tables and compression."""

from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.entries.shipped import hooks

_GLOBAL_RANDOM = "draws from a generator that all tasks share"

ENTRIES = (
    Entry(
        "ujson",
        "5.10 to 6.1",
        values="dumps encode dump",
        fresh="loads decode load",
        uses="toDict __json__",
        sample="""
            import ujson
            ujson.loads(ujson.dumps({"n": [n, {n}]}, default=list))
        """,
    ),
    Entry(
        "orjson",
        "3.10 to 3.13",
        values="dumps",
        fresh="loads",
        uses="",
        sample="""
            import orjson
            orjson.loads(orjson.dumps({"n": [n, {n}]}, default=list))
        """,
    ),
    Entry(
        "simplejson",
        "4.3",
        values="dumps dump",
        calls="loads load",
        home={"cls=": "is not followed"},
        uses="for_json _asdict",
        sample="""
            import simplejson
            simplejson.loads(simplejson.dumps({f"key {n}": [n, 1.5]}))
        """,
    ),
    Entry(
        "yaml",
        "PyYAML 6.0.1 to 6.0",
        values="safe_dump safe_dump_all",
        fresh="safe_load safe_load_all",
        uses="",
        settings="""SafeLoader.yaml_constructors SafeLoader.yaml_multi_constructors
            SafeDumper.yaml_representers SafeDumper.yaml_multi_representers""",
        setters="""add_constructor add_multi_constructor add_representer add_multi_representer
            add_implicit_resolver add_path_resolver yaml_constructors yaml_multi_constructors
            yaml_representers yaml_multi_representers yaml_implicit_resolvers YAMLObject""",
        gives_out="",
        sample="""
            import yaml
            yaml.safe_dump(yaml.safe_load(f"a: [{n}, 2020-01-02]"))
        """,
    ),
    Entry(
        "tomli_w",
        "1.2",
        values="dumps dump",
        uses="",
        sample="""
            import tomli_w
            tomli_w.dumps({"a": {"n": [n, "b"]}})
        """,
    ),
    Entry(
        "msgpack",
        "1.2",
        calls="unpackb unpack Packer Unpacker",
        values="packb pack",
        immutable="ExtType Timestamp",
        uses="",
        sample="""
            import msgpack
            msgpack.unpackb(msgpack.packb({"n": [n, b"b", {n}]}, default=list))
        """,
    ),
    Entry(
        "cbor2",
        "6.4",
        calls="loads load",
        values="dumps dump",
        uses="",
        sample="""
            import cbor2
            cbor2.loads(cbor2.dumps({"n": [n, b"b", 2**70]}))
        """,
    ),
    Entry(
        "bson",
        "pymongo 4.20",
        calls="decode decode_all bson.json_util:loads",
        values="bson:encode ObjectId bson.json_util:dumps",
        immutable="bson:ObjectId Int64 Decimal128",
        threadsafe={"bson:CodecOptions": ""},
        uses="",
        hook=hooks.new_object_id,
        caches="_ENCODERS",
        gives_out="",
        sample="""
            import bson, bson.json_util
            KEY = bson.ObjectId("a" * 24)
            bson.json_util.dumps(bson.decode(bson.encode({"_id": KEY, "n": n})))
        """,
    ),
    Entry(
        "jmespath",
        "1.1",
        calls="search",
        threadsafe={"jmespath.parser:ParsedResult": "search"},
        uses="",
        caches="_CACHE",
        sample="""
            import jmespath
            NAMES = jmespath.compile("sort_by(@, &n)[].n")
            NAMES.search([{"n": n}, {"n": 1}]), jmespath.search(f"[?n > `{n}`].n", [{"n": 9}])
        """,
    ),
    Entry(
        "pandas",
        "3.1",
        calls="""DataFrame Series Index MultiIndex Categorical Grouper NamedAgg Timedelta DateOffset
            DataFrame.from_dict DataFrame.from_records concat merge merge_asof melt pivot
            pivot_table crosstab cut qcut get_dummies json_normalize to_numeric to_timedelta unique
            factorize isna isnull notna notnull col""",
        fresh="""read_csv read_table read_fwf .__getitem__ .groupby .sort_values .drop .dropna
            .drop_duplicates .astype .isin .set_index .nlargest .nsmallest .rename .map .replace
            .agg .aggregate .merge .pivot_table .melt .reindex .value_counts .select_dtypes""",
        values=".to_csv .to_json .shape .empty",
        varies="to_datetime Period date_range",
        clocks="Timestamp .now .today .utcnow",
        reads_files="pandas:read_csv read_table read_fwf",
        writes_files=".to_csv .to_json",
        immutable="pandas:NA.__class__ NaT.__class__",
        home={
            ".sample": _GLOBAL_RANDOM,
            ".query .eval pandas:eval": "reads the variables of its caller",
            "read_json .to_html .to_string .to_latex .style": "changes an option for a while",
            ".plot .hist .boxplot .info .to_clipboard .to_sql": "acts outside the program",
            """.to_pickle .to_parquet .to_feather .to_orc .to_excel .to_hdf .to_stata .to_xml
            .to_markdown .to_iceberg .to_xarray .tofile .dump""": "may write a file",
        },
        catches_warnings=True,
        settings="pandas._config.config:_global_config pandas.core.dtypes.base:_registry",
        setters="options set_option reset_option option_context read_json to_html to_string",
        caches="_cache _cache_dtypes",
        gives_out="",
        sample="""
            import io, pandas as pd
            def summary(text):
                table = pd.read_csv(io.StringIO(text), parse_dates=["day"])
                table["total"] = table["price"] * table["count"].apply(lambda count: count + 1)
                return table[table.total > 1].groupby("kind").total.agg(["sum", "max"]).to_dict()
            summary("kind,day,price,count\\n" + f"a,2020-01-02,1.5,{n}\\nb,2021-03-04,2,3\\n" * 9)
        """,
    ),
    Entry(
        "pyarrow",
        "27.0",
        calls="""array table record_batch schema field concat_tables scalar int32 int64 float64
            string bool_ timestamp list_ struct BufferReader BufferOutputStream
            pyarrow.compute:sum mean min_max add subtract multiply divide equal greater less filter
            sort_indices unique value_counts pyarrow.csv:ReadOptions ParseOptions ConvertOptions""",
        reads_files="pyarrow.csv:read_csv pyarrow.json:read_json pyarrow.parquet:read_table",
        home={".to_pandas .to_numpy .tofile": "gives an object of another library"},
        releases_gil=True,
        unless="register_extension_type register_scalar_function register_aggregate_function",
        sample="""
            import pyarrow as pa, pyarrow.compute as pc
            def total(table): return pc.sum(table["n"]).as_py(), table.sort_by("n").to_pylist()
            total(pa.table({"n": [n, 2, 1]}))
        """,
    ),
    Entry(
        "polars _polars_runtime_32",
        "2.2",
        calls="DataFrame Series LazyFrame concat lit when len from_dicts from_records",
        threadsafe={"polars.functions.col:Col": "__call__"},
        reads_files="polars:read_csv read_parquet read_json read_ndjson scan_csv scan_parquet",
        writes_files=".write_csv .write_json .write_ndjson .write_parquet .write_ipc",
        home={
            ".sample .shuffle": _GLOBAL_RANDOM,
            ".sql": "reads the variables of its caller",
            """.sink_csv .sink_parquet .sink_ipc .sink_ndjson .sink_delta .sink_iceberg .write_avro
            .write_excel .write_delta .write_database .write_iceberg .write_clipboard .serialize
            .write_ipc_stream .show .show_graph .glimpse .inspect""": "acts outside the program",
            ".to_pandas .to_numpy .to_arrow .plot .style": "gives an object of another library",
        },
        releases_gil=True,
        setters="Config",
        gives_out="",
        sample="""
            import polars as pl
            def total(table): return table.group_by("k").agg(pl.col("n").sum()).sort("k").to_dicts()
            total(pl.DataFrame({"k": ["a", "b", "a"], "n": [n, 2, 3]}))
        """,
    ),
    Entry(
        "xxhash",
        "4.1",
        calls="xxh32 xxh64 xxh3_64 xxh3_128",
        values="""xxh32_hexdigest xxh64_hexdigest xxh3_64_hexdigest xxh3_128_hexdigest
            xxh32_intdigest xxh64_intdigest xxh3_64_intdigest .digest .hexdigest .intdigest""",
        sample="""
            import xxhash
            xxhash.xxh64(b"%d" % n).hexdigest(), xxhash.xxh3_64_intdigest(b"%d" % n)
        """,
    ),
    Entry(
        "brotli _brotli",
        "1.2",
        values="brotli:compress decompress",
        releases_gil=True,
        sample="""
            import brotli
            brotli.decompress(brotli.compress(b"%d" % n * 99))
        """,
    ),
    Entry(
        "zstandard",
        "0.26",
        calls="ZstdCompressor ZstdDecompressor",
        values="compress decompress .compress .decompress",
        releases_gil=True,
        sample="""
            import zstandard
            zstandard.ZstdDecompressor().decompress(zstandard.compress(b"%d" % n * 99))
        """,
    ),
    Entry(
        "lz4",
        "4.4",
        values="lz4.frame:compress decompress lz4.block:compress decompress",
        home={"return_bytearray=": "makes the result mutable"},
        releases_gil=True,
        sample="""
            import lz4.frame
            lz4.frame.decompress(lz4.frame.compress(b"%d" % n * 99))
        """,
    ),
)
