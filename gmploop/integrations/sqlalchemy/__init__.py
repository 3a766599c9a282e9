"""SQLAlchemy's async engine and ORM, on asyncpg.

SQLAlchemy is made for threads that share an engine, statements and mapped classes, and have their
own sessions. So `table` describes those, and these modules say on what terms:

- `survey` finds all of the application's code that they hold, and `listeners` the rest.
- `models` judges that code, and says what the instances of mapped classes hold.
- `engines` checks that an engine is stock and has connected.
- `adapter` shares its pool, and keeps each greenlet on its thread.

Only `adapter` imports SQLAlchemy: the rest is loaded whatever its version is.
"""
