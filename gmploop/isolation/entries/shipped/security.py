"""Passwords, tokens and ciphers."""

from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.entries.shipped import hooks

_PRIMITIVES = "cryptography.hazmat.primitives"
_RUST = "cryptography.hazmat.bindings._rust"
_CIPHERS = f"{_PRIMITIVES}.ciphers.aead:AESGCM AESGCMSIV AESSIV AESCCM ChaCha20Poly1305"
_SERIALIZERS = "URLSafeSerializer URLSafeTimedSerializer Serializer TimedSerializer"
_HANDLER = "passlib.utils.handlers:GenericHandler"


def _keys(half: str) -> str:
    families = ("rsa.RSA", "ec.EC", "ed25519.Ed25519")
    return " ".join(f"{_RUST}:openssl.{family}{half}Key" for family in families)


ENTRIES = (
    Entry(
        "bcrypt",
        "4.0 to 5.1",
        values="hashpw checkpw kdf gensalt",
        varies="gensalt",
        releases_gil=True,
        sample="""
            import bcrypt
            bcrypt.checkpw(b"%d" % n, bcrypt.hashpw(b"1", bcrypt.gensalt(4)))
        """,
    ),
    Entry(
        "argon2 _argon2_cffi_bindings",
        "argon2-cffi 25.1",
        calls="PasswordHasher",
        values="""argon2.low_level:hash_secret hash_secret_raw verify_secret .hash .verify
            .check_needs_rehash""",
        varies=".hash",
        threadsafe={"PasswordHasher": "hash verify check_needs_rehash"},
        releases_gil=True,
        gives_out="",
        sample="""
            from argon2 import PasswordHasher
            HASHER = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
            HASHER.verify(HASHER.hash(str(n)), str(n))
        """,
    ),
    Entry(
        "passlib",
        "1.7.4 to 1.10",
        values=f"""{_HANDLER}.hash GenericHandler.verify GenericHandler.identify .hash .verify
            .identify .needs_update .verify_and_update""",
        varies=f"{_HANDLER}.hash .hash .verify_and_update",
        shared={
            "passlib.context:CryptContext": "hash verify identify needs_update verify_and_update"
        },
        home={"passlib.context:LazyCryptContext": "sets itself up at its first use"},
        releases_gil=True,
        logs="passlib",
        hook=hooks.passlib_backends,
        gives_out="",
        sample="""
            from passlib.context import CryptContext
            from passlib.hash import pbkdf2_sha256
            CONTEXT = CryptContext(["pbkdf2_sha256"], pbkdf2_sha256__rounds=10)
            def check(made): return CONTEXT.verify("1", made), pbkdf2_sha256.verify("1", made)
            check(CONTEXT.hash(str(n)))
        """,
    ),
    Entry(
        "cryptography",
        "42 to 51",
        calls=f"""cryptography.fernet:Fernet MultiFernet {_CIPHERS} {_PRIMITIVES}.hashes:Hash
            HashAlgorithm+ {_PRIMITIVES}.hmac:HMAC {_PRIMITIVES}.kdf.pbkdf2:PBKDF2HMAC
            {_PRIMITIVES}.kdf.hkdf:HKDF {_PRIMITIVES}.kdf.scrypt:Scrypt
            {_PRIMITIVES}.asymmetric.padding:PKCS1v15 PSS OAEP MGF1
            {_PRIMITIVES}.asymmetric.ec:ECDSA ECDH EllipticCurve+
            {_PRIMITIVES}.serialization.base:load_pem_private_key load_pem_public_key
            load_der_private_key load_der_public_key""",
        values=".encrypt .decrypt .sign .verify .derive .finalize .exchange",
        varies=f""".encrypt .decrypt .sign cryptography.fernet:Fernet.generate_key
            {_PRIMITIVES}.asymmetric.rsa:generate_private_key
            {_PRIMITIVES}.asymmetric.ec:generate_private_key""",
        threadsafe={
            f"cryptography.fernet:Fernet MultiFernet {_CIPHERS}": "encrypt decrypt",
            _keys("Private"): "sign decrypt exchange public_key",
            _keys("Public"): "verify encrypt public_bytes",
        },
        modules="cryptography.utils:_ModuleWithDeprecations",
        home={".update_into .encrypt_into .decrypt_into .derive_into": "fills a buffer"},
        uses="",
        gives_out="",
        sample="""
            from cryptography.fernet import Fernet
            from cryptography.hazmat.primitives import hashes
            from cryptography.hazmat.primitives.asymmetric import ec
            BOX, KEY = Fernet(Fernet.generate_key()), ec.generate_private_key(ec.SECP256R1())
            def check(text):
                signature = KEY.sign(text, ec.ECDSA(hashes.SHA256()))
                KEY.public_key().verify(signature, text, ec.ECDSA(hashes.SHA256()))
                return BOX.decrypt(BOX.encrypt(text))
            check(b"%d" % n)
        """,
    ),
    Entry(
        "nacl",
        "PyNaCl 1.6",
        calls="nacl.secret:SecretBox nacl.signing:SigningKey VerifyKey nacl.public:Box SealedBox",
        values="nacl.hash:blake2b sha256 sha512 nacl.utils:random .encrypt .decrypt .sign .verify",
        varies="nacl.utils:random .encrypt",
        threadsafe={
            "nacl.secret:SecretBox nacl.public:Box SealedBox": "encrypt decrypt",
            "nacl.signing:SigningKey VerifyKey": "sign verify",
        },
        releases_gil=True,
        gives_out="",
        sample="""
            from nacl.secret import SecretBox
            BOX = SecretBox(b"k" * 32)
            BOX.decrypt(BOX.encrypt(b"%d" % n))
        """,
    ),
    Entry(
        "jwt",
        "PyJWT 2.8 to 2.15, cryptography 42 to 51",
        values=".encode",
        fresh=".decode .decode_complete .get_unverified_header",
        varies=".decode .decode_complete",  # A token expires.
        threadsafe={
            "jwt.api_jwt:PyJWT": "encode decode decode_complete",
            "jwt.api_jws:PyJWS": "get_unverified_header",
        },
        home={"json_encoder=": "is not followed"},
        uses="",
        settings="jwt.api_jws:_jws_global_obj",
        setters="register_algorithm unregister_algorithm",
        gives_out="",
        sample="""
            import jwt
            jwt.decode(jwt.encode({"n": n}, "k" * 32), "k" * 32, ["HS256"])
        """,
    ),
    Entry(
        "jose",
        "python-jose 3.5",
        values="jose.jwt:encode jose.jws:sign verify",
        fresh="jose.jwt:decode get_unverified_header get_unverified_claims",
        changes="jose.jwt:encode",  # It turns the dates among the claims into numbers.
        varies="jose.jwt:decode encode jose.jws:sign",
        uses="",
        settings="jose.constants:Algorithms.KEYS",
        gives_out="",
        sample="""
            from jose import jwt
            jwt.decode(jwt.encode({"n": n}, "key"), "key", ["HS256"])
        """,
    ),
    Entry(
        "itsdangerous",
        "2.2",
        calls=f"{_SERIALIZERS} Signer TimestampSigner",
        values=".dumps .sign .unsign .validate",
        fresh=".loads .loads_unsafe",
        varies=".dumps .sign .unsign .validate .loads .loads_unsafe",
        shared={"Serializer": "dumps loads loads_unsafe", "Signer": "sign unsign validate"},
        gives_out="",
        sample="""
            from itsdangerous import URLSafeTimedSerializer
            TOKENS = URLSafeTimedSerializer("key", salt="mail")
            TOKENS.loads(TOKENS.dumps({"n": n}), max_age=60)
        """,
    ),
)
