"""The methods of redis-py's client that only send their arguments, and parse the reply."""

COMMANDS = """
    append bitcount bitop bitpos copy decr decrby delete dump exists expire expireat expiretime get
    getbit getdel getex getrange getset incr incrby incrbyfloat keys lcs mget mset msetex msetnx
    persist pexpire pexpireat pexpiretime psetex pttl randomkey rename renamenx restore scan set
    setbit setex setnx setrange sort sort_ro strlen substr touch ttl type unlink

    blmove blmpop blpop brpop brpoplpush lindex linsert llen lmove lmpop lpop lpos lpush lpushx
    lrange lrem lset ltrim rpop rpoplpush rpush rpushx

    hdel hexists hexpire hexpireat hexpiretime hget hgetall hgetdel hgetex hincrby hincrbyfloat
    hkeys hlen hmget hmset hpersist hpexpire hpexpireat hpexpiretime hpttl hrandfield hscan hset
    hsetex hsetnx hstrlen httl hvals

    sadd scard sdiff sdiffstore sinter sintercard sinterstore sismember smembers smismember smove
    spop srandmember srem sscan sunion sunionstore

    bzmpop bzpopmax bzpopmin zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard
    zinterstore zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange zrangebylex
    zrangebyscore zrangestore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore zrevrange
    zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore

    xack xackdel xadd xautoclaim xclaim xdel xdelex xgroup_create xgroup_createconsumer
    xgroup_delconsumer xgroup_destroy xgroup_setid xinfo_consumers xinfo_groups xinfo_stream xlen
    xpending xpending_range xrange xread xreadgroup xrevrange xtrim

    geoadd geodist geohash geopos georadius georadiusbymember geosearch geosearchstore
    pfadd pfcount pfmerge

    eval eval_ro evalsha evalsha_ro fcall fcall_ro script_exists script_load

    client_id dbsize echo execute_command flushall flushdb info memory_usage ping publish
    pubsub_channels pubsub_numsub time
"""
