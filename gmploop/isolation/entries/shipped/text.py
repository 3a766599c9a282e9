"""Dates, locales, encodings and other text."""

from gmploop.isolation.entries.entry import Entry

_DATES = "babel.dates:format_date format_datetime format_time format_timedelta format_interval"
_NUMBERS = """babel.numbers:format_decimal format_currency format_percent format_compact_decimal
    format_scientific parse_decimal parse_number get_currency_symbol get_currency_name"""
_SINCE = "naturaltime naturalday naturaldate naturaldelta precisedelta"

ENTRIES = (
    Entry(
        "dateutil",
        "python-dateutil 2.9 to 4.0",
        calls="dateutil.relativedelta:relativedelta dateutil.rrule:rrule rrulestr",
        values="""dateutil.parser:parse isoparser.isoparse dateutil.easter:easter
            dateutil.tz:gettz.__class__.__call__""",
        varies="dateutil.parser:parse dateutil.rrule:rrule rrulestr",  # They default to today.
        shared={
            "dateutil.relativedelta:relativedelta": "__add__ __radd__ __rsub__ __mul__ __neg__"
        },
        threadsafe={
            "dateutil.parser:isoparser": "isoparse",
            "dateutil.tz:gettz.__class__": "__call__",
        },
        immutable="dateutil.tz:tzutc tzoffset tzfile dateutil.relativedelta:weekday",
        caches="_TzOffsetFactory__instances _TzOffsetFactory__strong_cache",
        gives_out="",
        sample="""
            from dateutil import parser, relativedelta, tz
            MONTH = relativedelta.relativedelta(months=1)
            def later(text): return parser.parse(text).astimezone(tz.gettz("Europe/Paris")) + MONTH
            later(f"Jan {n % 28 + 1} 2020 5pm +0{n % 9}00"), parser.isoparse(f"{2000 + n}-01-02")
        """,
    ),
    Entry(
        "babel",
        "2.17 to 2.19",
        values=f"{_DATES} {_NUMBERS} babel.lists:format_list babel.units:format_unit",
        varies=_DATES,
        shared={"Locale": ""},
        locked="babel.core:get_global",
        caches="_cache _dict_cache _data",
        sample="""
            import datetime
            from babel import dates, numbers
            def show(n, where):
                day = dates.format_date(datetime.date(2020, 1, n % 28 + 1), "full", locale=where)
                return day, numbers.format_currency(n * 1.5, "EUR", locale=where)
            show(n, ("de_DE", "fr", "ja")[n // 4 % 3])
        """,
    ),
    Entry(
        "humanize",
        "4.12 to 4.17",
        values=f"{_SINCE} intcomma intword ordinal apnumber fractional naturalsize metric",
        varies=_SINCE,
        unless="activate",  # It sets the language of one thread.
        sample="""
            import humanize
            humanize.intcomma(n * 1000), humanize.naturalsize(n**5), humanize.precisedelta(n * 99)
        """,
    ),
    Entry(
        "slugify text_unidecode",
        "python-slugify 8.0.4 to 10.0",
        values="slugify:slugify smart_truncate",
        caches="Cache",
        sample="""
            from slugify import slugify
            slugify(f"Ünï {chr(0x400 + n)} &amp; {n}", max_length=20)
        """,
    ),
    Entry(
        "unidecode",
        "1.4",
        values="unidecode:unidecode unidecode_expect_nonascii",
        caches="Cache",
        sample="""
            from unidecode import unidecode
            unidecode(chr(0x4E00 + n * 64))
        """,
    ),
    Entry(
        "phonenumbers",
        "9.0",
        calls="parse PhoneNumberMatcher",
        values="""is_valid_number is_possible_number format_number number_type
            region_code_for_number country_code_for_region""",
        locked="""phonenumbers.phonemetadata:PhoneMetadata.metadata_for_region
            PhoneMetadata.metadata_for_nongeo_region""",
        caches="_region_available _region_metadata _COMPILED_PATTERNS",
        gives_out="",
        sample="""
            import phonenumbers
            def show(number): return phonenumbers.format_number(number, 1), number.country_code
            show(phonenumbers.parse(f"020 8366 {1000 + n}", ("GB", "DE", "FR")[n // 4 % 3]))
        """,
    ),
    Entry(
        "rapidfuzz",
        "4.0",
        calls="rapidfuzz.process:extract extractOne extract_iter",
        values="""rapidfuzz.fuzz:ratio partial_ratio token_sort_ratio token_set_ratio WRatio QRatio
            rapidfuzz.utils:default_process rapidfuzz.distance.Levenshtein:distance similarity
            normalized_distance normalized_similarity""",
        sample="""
            from rapidfuzz import fuzz, process
            WORDS = tuple(f"word {n}" for n in range(99))
            process.extract(f"wort {n}", WORDS, scorer=fuzz.WRatio, limit=3)
        """,
    ),
    Entry(
        "regex _regex",
        "2026.12",
        values="escape .sub .subf",
        fresh=".findall .split",
        threadsafe={"Pattern": "match fullmatch search findall finditer split sub subf subn"},
        home={
            "compile match fullmatch search findall finditer split sub subn": (
                "draws from the global random generator to shrink its cache"
            )
        },
        caches="_replacement_cache",
        shared_arguments=0,
        gives_out="",
        sample="""
            import regex
            WORD = regex.compile(r"(\\p{L}+)(\\d+)")
            WORD.findall(f"é{n} b2"), WORD.sub(r"\\2\\1", f"a{n}"), WORD.search(f"x{n}").group(2)
        """,
    ),
    Entry(
        "chardet",
        "7.8",
        fresh="detect detect_all",
        logs="chardet",
        caches="_INCREMENTAL_DECODERS _UNDEFINED_BYTES",
        gives_out="",
        sample="""
            import chardet
            chardet.detect(f"Größe {n}, größer als üblich".encode())
        """,
    ),
    Entry(
        "charset_normalizer",
        "3.5",
        calls="from_bytes",
        fresh="detect",
        home={"explain=": "changes how its logger is set up"},
        logs="charset_normalizer",
        sample="""
            import charset_normalizer
            charset_normalizer.detect(f"Größe {n}, größer als üblich".encode())
        """,
    ),
    Entry(
        "idna",
        "3.10 to 3.22",
        values="encode decode alabel ulabel uts46_remap",
        sample="""
            import idna
            idna.decode(idna.encode(f"Bücher{n}.example", uts46=True))
        """,
    ),
)
